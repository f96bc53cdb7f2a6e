use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon::process::Process;

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(300);

struct Up {
    process: Process,
    log: PathBuf,
    _dir: tempfile::TempDir,
}

impl Up {
    fn start(flags: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (dir, mut command) = (tempfile::tempdir().unwrap(), tenon());
        flags(command.arg("up"));
        let log = dir.path().join("up.log");
        Self { process: Process::spawn("tenon up", command, &log).unwrap(), log, _dir: dir }
    }

    fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while !holds(self) {
            self.process.ensure_running().unwrap();
            assert!(began.elapsed() < PATIENCE, "waiting for {what}:\n{}", self.output());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn children(&self) -> Vec<i32> {
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| parent_if_alive(*pid) == Some(self.process.pid())).collect()
    }
}

fn parent_if_alive(pid: i32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}

fn any_alive(pids: &[i32]) -> bool {
    pids.iter().any(|pid| parent_if_alive(*pid).is_some())
}

#[tokio::test]
async fn the_demonstration_scales_up_and_down_and_ctrl_c_leaves_nothing() {
    let mut up = Up::start(|command| command);
    up.until("the end", |up| up.output().contains("The demonstration is over")).await;
    let output = up.output();
    let done: Vec<_> = output.lines().filter(|line| line.starts_with("Done in")).collect();
    assert_eq!(done.len(), 3, "{output}");
    assert!(done[1].contains("65 pods running, 0 pending") && !done[1].contains("$0.000"), "{output}");
    assert!(done[2].ends_with(": 0 nodes, 0 pods running, 0 pending, $0.000 an hour"), "{output}");
    assert!(!output.contains('\u{1b}'), "{output}");

    let kubeconfig = Path::new(output.lines().find_map(|line| line.strip_prefix("  export KUBECONFIG=")).unwrap());
    let children = up.children();
    assert!(kubeconfig.exists() && children.len() == 7, "{children:?}");
    up.process.signal(Signal::SIGINT);
    assert!(up.process.wait().await.success(), "{}", up.output());
    assert!(!any_alive(&children));
    assert!(!kubeconfig.parent().unwrap().exists());
}

#[tokio::test]
async fn on_a_given_cluster_services_are_restarted_and_never_outlive_the_command() {
    let options = Options { without_controller_manager: true, ..Options::default() };
    let plane = ControlPlane::start(&Programs::locate().await.unwrap(), options).await.unwrap();
    let serving = |up: &Up| up.output().matches(r#""message":"serving""#).count();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut up = Up::start(|command| command.arg("--kubeconfig").arg(plane.kubeconfig()));
        up.until("three services", |up| serving(up) == 3).await;
        kill(Pid::from_raw(up.children()[0]), Signal::SIGKILL).unwrap();
        up.until("a restart", |up| serving(up) == 4).await;

        let children = up.children();
        assert_eq!(children.len(), 3);
        up.process.signal(signal);
        assert_eq!(up.process.wait().await.success(), signal == Signal::SIGTERM);
        let gone = async {
            while any_alive(&children) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, gone).await.unwrap();
    }

    let mut misconfigured = tenon();
    let ran = run(misconfigured.args(["up", "--kubeconfig"]).arg(plane.kubeconfig()).env("STEERING", "perhaps"), "");
    assert!(ran.code == Some(1) && ran.stderr.contains("cluster-state refused its settings"), "{ran:?}");
}

#[test]
fn bad_files_stop_it_before_anything_starts() {
    run(tenon().args(["up", "--kubeconfig", "absent.yaml"]), "").refused(&["absent.yaml"]);
    run(tenon().args(["up", "--instance-types", "absent.json"]), "").refused(&["absent.json"]);
}

//! How far some simulations have got, on standard error.

use std::io::IsTerminal;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};

use crate::text::tell;

/// In per cent. A log gets a line for each.
const STEP: u64 = 25;

pub(super) struct Progress {
    bar: ProgressBar,
    shares: Mutex<Vec<f64>>,
}

impl Progress {
    pub(super) fn new(runs: usize) -> Self {
        let bar = ProgressBar::new(100);
        ProgressStyle::with_template("Simulating {bar:30} {percent}%, {eta} left")
            .into_iter()
            .for_each(|it| bar.set_style(it));
        Self { bar, shares: Mutex::new(vec![0.0; runs]) }
    }

    pub(super) fn set(&self, run: usize, share: f64) {
        let Ok(mut shares) = self.shares.lock() else { return };
        shares[run] = share;
        let percent = (100.0 * shares.iter().sum::<f64>() / shares.len() as f64) as u64;
        if !std::io::stderr().is_terminal() && percent / STEP > self.bar.position() / STEP {
            tell(&format!("Simulated {percent}%"));
        }
        self.bar.set_position(percent);
    }

    pub(super) fn finish(&self) {
        self.bar.finish_and_clear();
    }
}

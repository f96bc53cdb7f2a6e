use tokio::sync::watch;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

/// Whether the service should be sent traffic, as gRPC health and `/readyz` report it. Starts false.
#[derive(Clone, Debug, Default)]
pub struct Readiness(watch::Sender<bool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.send_if_modified(|current| std::mem::replace(current, ready) != ready);
    }

    pub(super) fn get(&self) -> bool {
        *self.0.borrow()
    }

    /// Reports the present state before returning, and later ones from the future that it returns.
    pub(super) async fn report_to(&self, health: HealthReporter) -> impl Future<Output = ()> + use<> {
        let status = |ready| if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        let mut changes = self.0.subscribe();
        health.set_service_status("", status(self.get())).await;
        async move {
            while changes.changed().await.is_ok() {
                let ready = *changes.borrow_and_update();
                health.set_service_status("", status(ready)).await;
            }
        }
    }
}

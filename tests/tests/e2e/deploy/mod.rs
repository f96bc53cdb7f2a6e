//! What is under `deploy/`, and `docker-compose.yaml`.

mod admission;
mod compose;
mod manifests;
mod running;
mod values;

//! What is under `deploy/`, and `docker-compose.yaml`.

mod admission;
mod manifests;
mod running;

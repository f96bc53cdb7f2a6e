//! The stateless service that leases work, solves it and submits plans.

use chipherd_model as model;

use super::same_fields;
use crate::v1;

same_fields! {
    PoolStatus { release, workers, runs }
    WorkerStatus { name, is_connected, is_draining, labels, devices, troubles, leases }
    TroubleStatus { device, is_quarantined, why }
    LeaseStatus { run, devices, shares, state }
    RunStatus { id, project, submitter, group, priority, state, cases, settled, failed, exit_code }
}

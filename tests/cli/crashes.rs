//! Kills and failing disks, at every step of a job and in both stores.

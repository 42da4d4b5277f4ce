//! Tells from Linux's table of mounts where a file would split into two stores.

use crate::failure::Fallible;
use kv_core::{Error, ErrorKind};
use std::path::Path;

/// File systems on which two machines would each have their own memory behind the `-shm` file.
const NETWORK: [&str; 17] = [
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse.ceph-fuse",
    "fuse.gcsfuse",
    "fuse.glusterfs",
    "fuse.juicefs",
    "fuse.rclone",
    "fuse.s3fs",
    "fuse.sshfs",
    "gfs2",
    "lustre",
    "nfs",
    "nfs4",
    "ocfs2",
    "smb3",
];

/// Who may open the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Machines {
    /// Whoever can reach it.
    #[default]
    Any,
    /// The user vouches that only one machine does.
    One,
}

#[derive(Debug, PartialEq, Eq)]
enum Hazard {
    Network,
    MountPoint,
}

/// Whether a path, which need not exist yet, is on a network file system. Only Linux tells.
pub fn is_on_network(path: &Path) -> bool {
    hazard(path) == Some(Hazard::Network)
}

pub(crate) fn check(path: &Path, machines: Machines) -> Fallible<()> {
    let message = match hazard(path) {
        Some(Hazard::Network) if machines == Machines::Any => {
            "it is on a network file system, where each machine would see a store of its own; \
             put it on a local disk or, if no two machines ever have it open at once, add \
             machines=one to the URL"
        }
        Some(Hazard::MountPoint) if path.is_file() => {
            "the file alone is mounted here, so its -wal and -shm files would not be shared; \
             mount its folder instead"
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Unsupported, message).into())
}

fn hazard(path: &Path) -> Option<Hazard> {
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let existing = path.ancestors().find_map(|it| it.canonicalize().ok())?;
    hazard_in(&String::from_utf8_lossy(&table), &existing)
}

fn hazard_in(table: &str, path: &Path) -> Option<Hazard> {
    let escape = |text: String, it: char| text.replace(it, &format!("\\{:03o}", u32::from(it)));
    let path = (['\\', ' ', '\t', '\n'].into_iter()).fold(path.to_string_lossy().into(), escape);
    let mounts = table.lines().filter_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        Some((mount.split(' ').nth(4)?, source.split(' ').next()?))
    });
    // Of two mounts at one point, the later is on top.
    let (point, kind) = mounts
        .filter(|(point, _)| Path::new(&path).starts_with(point))
        .max_by_key(|(point, _)| point.len())?;
    match NETWORK.contains(&kind) {
        true => Some(Hazard::Network),
        false => (point == path).then_some(Hazard::MountPoint),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mount_decides() {
        let table = r"22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
30 22 0:40 / /home rw - autofs systemd-1 rw
31 30 0:41 / /home rw shared:7 master:2 - nfs4 files:/home rw
32 31 0:42 / /home/my\040disk rw - tmpfs tmpfs rw
33 22 8:1 /srv/a.db /data/a.db rw - ext4 /dev/sda1 rw";
        for (path, hazard) in [
            ("/home/a.db", Some(Hazard::Network)),
            ("/homely/a.db", None),
            ("/home/my disk/a.db", None),
            ("/data/a.db", Some(Hazard::MountPoint)),
            ("/data/b.db", None),
        ] {
            assert_eq!(hazard_in(table, Path::new(path)), hazard, "{path}");
        }
    }
}

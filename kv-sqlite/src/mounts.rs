//! Tells from Linux's table of mounts where a file would split into two stores.

use crate::failure::Fallible;
use kv_core::{Error, ErrorKind};
use std::path::Path;

/// File systems on which two machines would each have their own memory behind the `-shm` file.
const NETWORK: [&str; 18] = [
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
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "ocfs2",
    "smb3",
];

/// The same goes for a virtual machine and its host. These are no network to [`is_on_network`]: the
/// containers in one such machine have different host names, and must still find the same store.
const FROM_HOST: [&str; 3] = ["9p", "vboxsf", "virtiofs"];

/// Who may open the file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Machines {
    /// Whoever can reach it.
    #[default]
    Any,
    /// The user vouches that only one machine does.
    One,
}

/// Who else could reach a mount's files, without sharing this machine's memory.
#[derive(Debug, PartialEq, Eq)]
enum Reach {
    Local,
    Network,
    Host,
}

#[derive(Debug, PartialEq, Eq)]
struct Place {
    reach: Reach,
    is_mount_point: bool,
}

/// Whether a path, which need not exist yet, is on a network file system. Only Linux tells.
pub fn is_on_network(path: &Path) -> bool {
    place(path).is_some_and(|place| place.reach == Reach::Network)
}

pub(crate) fn check(path: &Path, machines: Machines) -> Fallible<()> {
    match place(path).and_then(|place| place.objection(path.is_file(), machines)) {
        Some(message) => Err(Error::new(ErrorKind::Unsupported, message).into()),
        None => Ok(()),
    }
}

impl Place {
    fn objection(&self, is_file: bool, machines: Machines) -> Option<&'static str> {
        match self.reach {
            _ if self.is_mount_point && is_file => Some(
                "the file alone is mounted here, so its -wal and -shm files would not be shared; \
                 mount its folder instead",
            ),
            Reach::Network if machines == Machines::Any => Some(
                "it is on a network file system, where each machine would see a store of its own; \
                 put it on a local disk or, if no two machines ever have it open at once, add \
                 machines=one to the URL",
            ),
            Reach::Host if machines == Machines::Any => Some(
                "it is in a folder that a virtual machine shares with its host, where each would \
                 see a store of its own; put it on a local disk or, if the two never have it open \
                 at once, add machines=one to the URL",
            ),
            _ => None,
        }
    }
}

fn place(path: &Path) -> Option<Place> {
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let existing = path.ancestors().find_map(|it| it.canonicalize().ok())?;
    place_in(&String::from_utf8_lossy(&table), &existing)
}

fn place_in(table: &str, path: &Path) -> Option<Place> {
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
    let reach = match kind {
        _ if NETWORK.contains(&kind) => Reach::Network,
        // A sandboxed container gets its own root that way, and shares it with nobody.
        _ if FROM_HOST.contains(&kind) && point != "/" => Reach::Host,
        _ => Reach::Local,
    };
    Some(Place {
        reach,
        is_mount_point: point == path,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_objects(table: &str, path: &str, machines: Machines, words: Option<&str>) {
        let place = place_in(table, Path::new(path)).unwrap();
        match (place.objection(true, machines), words) {
            (Some(objection), Some(words)) => assert!(objection.contains(words), "{objection}"),
            (objection, words) => assert_eq!(objection, words, "{path}"),
        }
    }

    #[test]
    fn the_nearest_mount_decides() {
        let table = r"22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
30 22 0:40 / /home rw - autofs systemd-1 rw
31 30 0:41 / /home rw shared:7 master:2 - nfs4 files:/home rw
32 31 0:42 / /home/my\040disk rw - tmpfs tmpfs rw
33 22 8:1 /srv/a.db /data/a.db rw - ext4 /dev/sda1 rw";
        for (path, words) in [
            ("/home/a.db", Some("network")),
            ("/homely/a.db", None),
            ("/home/my disk/a.db", None),
            ("/data/a.db", Some("mount its folder")),
            ("/data/b.db", None),
        ] {
            assert_objects(table, path, Machines::Any, words);
        }
    }

    #[test]
    fn one_machine_may_use_a_shared_folder_but_not_a_file_mounted_from_it() {
        for kind in ["9p", "gpfs", "nfs", "vboxsf", "virtiofs"] {
            let table = format!(
                "22 1 0:30 / / rw - virtiofs root rw
30 22 0:40 / /shared rw - {kind} files rw
31 22 0:40 /a.db /data/a.db rw - {kind} files rw"
            );
            assert_objects(&table, "/shared/a.db", Machines::Any, Some("machines=one"));
            assert_objects(&table, "/shared/a.db", Machines::One, None);
            assert_objects(&table, "/data/a.db", Machines::One, Some("its folder"));
            assert_objects(&table, "/own/a.db", Machines::Any, None);
        }
    }
}

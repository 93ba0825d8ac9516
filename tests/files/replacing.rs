//! Writing a file in the place of another: what a kill or a full disk leaves, and what is kept of the old one.

use std::path::Path;

use furnace::data::save_image;
use furnace::io::load_tensor;
use furnace::prelude::*;

use crate::support::{Scratch, assert_fails};

type Writer = fn(&Path) -> furnace::Result<()>;

/// Everything that writes a file, with a name that suits it.
const WRITERS: [(&str, Writer); 4] = [
    ("file.safetensors", |path| save(path, &ones(2))),
    ("file.npz", |path| save(path, &ones(2))),
    ("file.png", |path| save_image(path, &ones([2, 2]))),
    ("file.json", |path| profile(|| ones(2)).write_chrome_trace(path)),
];

#[test]
fn a_read_only_file_is_not_replaced() {
    let scratch = Scratch::new();
    for (name, write) in WRITERS {
        let path = scratch.write(name, "the best so far");
        let writable = path.metadata().unwrap().permissions();
        let mut read_only = writable.clone();
        read_only.set_readonly(true);
        std::fs::set_permissions(&path, read_only).unwrap();
        assert_fails(write(&path), &[name, "read-only"]);
        assert_eq!(std::fs::read(&path).unwrap(), b"the best so far");
        std::fs::set_permissions(&path, writable).unwrap();
        write(&path).unwrap();
    }
    assert_eq!(scratch.names().len(), WRITERS.len());
}

#[test]
fn an_empty_path_is_called_that() {
    for (_, write) in WRITERS {
        assert_fails(write(Path::new("")), &["the path is empty"]);
    }
    assert_eq!(load_tensor("").unwrap_err().to_string(), "load_tensor: the path is empty");
}

#[test]
fn a_save_costs_the_same_among_many_files() {
    let requests = |others: usize| {
        let scratch = Scratch::new();
        (0..others).for_each(|other| drop(scratch.write(&other.to_string(), "")));
        save(scratch.path("first"), &ones(2)).unwrap();
        crate::allocator::watch(|| save(scratch.path("second"), &ones(2)).unwrap()).1.requests
    };
    assert!(requests(1000) < requests(0) + 100);
}

#[test]
fn threads_that_save_into_one_folder_leave_each_other_alone() {
    let scratch = Scratch::new();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let path = scratch.path(&thread.to_string());
            scope.spawn(move || {
                for number in 0..25 {
                    save(&path, &tensor([thread, number])).unwrap();
                    assert_eq!(load_tensor(&path).unwrap(), tensor([thread, number]));
                }
            });
        }
    });
    assert_eq!(scratch.names(), ["0", "1", "2", "3"]);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::support::{child_after, child_path};

    #[test]
    #[ignore = "another test runs it as a process"]
    fn save_without_room() {
        let Some(path) = child_path() else { return };
        assert_eq!(save(path, &ones(1 << 20)).unwrap_err().kind(), furnace::ErrorKind::Io);
    }

    /// A limit on file size makes a write fail part of the way, as a full disk does.
    #[test]
    fn a_full_disk_keeps_the_old_file() {
        let (scratch, test) = (Scratch::new(), "replacing::unix::save_without_room");
        save(scratch.path("file"), &ones(2)).unwrap();
        assert!(child_after("trap '' XFSZ; ulimit -f 64", test, &scratch.path("file")).success());
        assert_eq!((load_tensor(scratch.path("file")).unwrap(), scratch.names()), (ones(2), vec!["file".into()]));
    }

    /// Unless its signal is ignored, that limit kills the process.
    #[test]
    fn any_later_write_removes_what_a_killed_one_left() {
        for (name, write) in WRITERS {
            let (scratch, test) = (Scratch::new(), "replacing::unix::save_without_room");
            assert!(!child_after("ulimit -c 0; ulimit -f 64", test, &scratch.path("step-100")).success());
            assert!(scratch.names().iter().any(|name| name.ends_with(".partial")));
            write(&scratch.path(name)).unwrap();
            assert_eq!(scratch.names(), [name]);
        }
    }

    #[test]
    fn links_and_permissions_are_kept() {
        let scratch = Scratch::new();
        for (name, write) in WRITERS {
            let (target, link) = (scratch.path("new/folder").join(name), scratch.path(name));
            // The second link is relative, and has no target yet.
            symlink(scratch.path(&format!("to-{name}")), &link).unwrap();
            symlink(Path::new("new/folder").join(name), scratch.path(&format!("to-{name}"))).unwrap();
            write(&link).unwrap();
            std::fs::set_permissions(&target, PermissionsExt::from_mode(0o600)).unwrap();
            std::fs::write(&target, "").unwrap();
            write(&link).unwrap();
            let written = target.metadata().unwrap();
            assert!(link.is_symlink() && written.len() > 0 && written.permissions().mode() & 0o777 == 0o600);
        }
        symlink("circle", scratch.path("circle")).unwrap();
        assert_fails(save(scratch.path("circle"), &ones(1)), &["in a circle"]);
    }
}

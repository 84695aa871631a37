//! Private files, and making them survive a power cut.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use tempfile::NamedTempFile;

/// How the name of a file begins until [`replace`] has finished it.
pub const TEMP_PREFIX: &str = ".tmp";

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}

/// The path of a file that belongs with the one at `path`, and is named like it plus `suffix`. There
/// is none unless that is a regular file in a real folder.
pub fn beside(path: &Path, suffix: &str) -> Option<PathBuf> {
    let is_descriptor = ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"]
        .iter()
        .any(|place| path.starts_with(place));
    if is_descriptor || !path.is_file() {
        return None;
    }
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    Some(name.into())
}

pub fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for appending. A new one is private to the user.
pub fn open_to_append(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

/// Waits until the contents of a file are on the disk.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
        .or_else(|error| fall_back_to_fsync(file, error))
}

/// On macOS the standard library asks for the drive's cache to be flushed too, which some file
/// systems, such as SMB, do not offer. Any other error stands.
fn fall_back_to_fsync(file: &File, error: io::Error) -> io::Result<()> {
    match Errno::from_io_error(&error) {
        Some(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) if cfg!(target_os = "macos") => {
            Ok(rustix::fs::fsync(file)?)
        }
        _ => Err(error),
    }
}

/// Makes the name of a new or renamed file as safe as its contents.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let folder = File::open(folder_of(path))?;
    folder
        .sync_all()
        .or_else(|error| fall_back_to_fsync(&folder, error))
}

/// Gives `path` the contents that `fill` writes. A crash leaves the old contents or the new.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut new = NamedTempFile::with_prefix_in(TEMP_PREFIX, folder_of(path))?;
    if let Ok(old) = path.metadata() {
        new.as_file().set_permissions(old.permissions())?;
    }
    fill(new.as_file_mut())?;
    sync(new.as_file())?;
    new.persist(path)?;
    sync_folder_of(path)
}

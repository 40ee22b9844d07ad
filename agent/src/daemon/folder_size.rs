//! Measuring the folder for `status`, which must answer even while the disk does not.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::store::Folder;
use crate::supervisor::spawn_at_leisure;

const PATIENCE: Duration = Duration::from_secs(2);

/// None if it takes too long. A disk that hangs keeps only one thread.
pub(super) async fn folder_bytes(folder: Arc<Folder>) -> Option<u64> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let measure = async {
        let turn = TURN.lock().await;
        let size = spawn_at_leisure(move || {
            let _turn = turn;
            folder.size()
        });
        size.await.ok()
    };
    tokio::time::timeout(PATIENCE, measure).await.ok()?
}

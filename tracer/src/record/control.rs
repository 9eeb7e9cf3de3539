//! The control socket. A client sends one request and closes its side; the reply is one line of JSON.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixSocket, UnixStream};
use tokio::sync::{mpsc, oneshot};

const MAX_REQUEST_BYTES: usize = 64 << 10;
const MAX_MARK_BYTES: usize = 1024;
/// A client that says nothing must not hold a descriptor for ever.
const REQUEST_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Status,
    Pause,
    Resume,
    Snapshot,
    Stop,
    Mark(String),
    /// Empty for no filter.
    Filter(String),
}

/// What was asked for, or why it was refused.
pub type Reply = Result<serde_json::Value, String>;

pub type Pending = (Request, oneshot::Sender<Reply>);

impl Request {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_REQUEST_BYTES {
            return Err(format!("a request may have at most {MAX_REQUEST_BYTES} bytes"));
        }
        match serde_json::from_slice(bytes)
            .map_err(|error| format!("not a request of `tracer ctl`: {error}"))?
        {
            Self::Mark(text) if text.len() > MAX_MARK_BYTES => {
                Err(format!("a mark may have at most {MAX_MARK_BYTES} bytes"))
            }
            request => Ok(request),
        }
    }

    /// Sends the request to the recorder that listens at `path`.
    pub fn send(&self, path: &Path) -> anyhow::Result<Reply> {
        let mut socket = std::os::unix::net::UnixStream::connect(path).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::PermissionDenied => "only the user who records may use it; try sudo",
                _ => "is `tracer record --control` running?",
            };
            anyhow::anyhow!("cannot connect to {}: {error}; {advice}", path.display())
        })?;
        let request = serde_json::to_vec(self)?;
        Self::parse(&request).map_err(anyhow::Error::msg)?;
        socket.write_all(&request)?;
        socket.shutdown(Shutdown::Write)?;
        let mut reply = Vec::new();
        socket.read_to_end(&mut reply)?;
        serde_json::from_slice(&reply).context("the recorder ended before it answered")
    }
}

/// Removes its socket when dropped.
pub struct Listener {
    path: PathBuf,
}

impl Listener {
    /// Passes each request to `requests`, for as long as the runtime lives.
    pub fn bind(path: &Path, requests: mpsc::Sender<Pending>) -> anyhow::Result<Self> {
        if let Ok(existing) = path.symlink_metadata() {
            let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
            if !existing.file_type().is_socket() {
                bail!("cannot listen on {}: it exists, and is not a socket", path.display());
            } else if !std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
                bail!("cannot listen on {}: another program does", path.display());
            }
            // A recorder that was killed left it.
            std::fs::remove_file(path)?;
        }
        let listen = || {
            let socket = UnixSocket::new_stream()?;
            // The file takes its mode from the socket, so it is never open to others.
            rustix::fs::fchmod(&socket, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
            socket.bind(path)?;
            socket.listen(16)
        };
        tokio::spawn(accept(
            listen().with_context(|| format!("cannot listen on {}", path.display()))?,
            requests,
        ));
        Ok(Self { path: path.into() })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

async fn accept(listener: UnixListener, requests: mpsc::Sender<Pending>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(serve(client, requests.clone()))),
            // Descriptors have run out, for now.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(mut client: UnixStream, requests: mpsc::Sender<Pending>) -> Option<()> {
    let mut bytes = Vec::new();
    let mut limited = (&mut client).take(MAX_REQUEST_BYTES as u64 + 1);
    tokio::time::timeout(REQUEST_TIME, limited.read_to_end(&mut bytes)).await.ok()?.ok()?;
    let reply = match Request::parse(&bytes) {
        Ok(request) => {
            let (answer, answered) = oneshot::channel();
            requests.send((request, answer)).await.ok()?;
            answered.await.ok()?
        }
        Err(error) => Err(error),
    };
    client.write_all((serde_json::to_string(&reply).ok()? + "\n").as_bytes()).await.ok()
}

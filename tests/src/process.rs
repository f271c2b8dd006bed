//! One child process and its log.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use crate::{binaries, eventually};

pub(crate) type Environment = BTreeMap<&'static str, String>;

/// Dropping it kills it.
pub struct Process {
    pub(crate) program: &'static str,
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// It sees only `environment`, so that a developer's Azure settings never reach it.
    pub(crate) fn spawn(
        program: &'static str,
        args: &[&str],
        environment: &Environment,
        logs: &Path,
    ) -> Self {
        let number = fs::read_dir(logs).unwrap().count() / 2;
        let [stdout, stderr] = ["out", "err"].map(|end| logs.join(format!("{number:02}-{program}.{end}")));
        let mut command = Command::new(binaries::path(program));
        command.args(args).env_clear().envs(environment).stdin(Stdio::null());
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Self { program, child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn output(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// Waits for a line that holds `marker`, and gives the rest of that line.
    pub async fn says(&self, marker: &str) -> String {
        eventually(&format!("{} to say {marker:?}", self.program), async || {
            let output = self.output();
            let rest = output.split_once(marker).and_then(|(_, rest)| rest.split_once('\n'));
            rest.map(|(rest, _)| rest.trim().to_owned()).ok_or(output)
        })
        .await
    }

    /// The status and the body of a page of its health server.
    pub async fn page(&self, path: &str) -> (u16, String) {
        let url = self.says("serving health and metrics on ").await + path;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let response = http.get(url).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn exits(mut self) -> Ran {
        let what = format!("{} to exit", self.program);
        let status =
            eventually(&what, async || self.child.try_wait().unwrap().ok_or_else(|| self.output())).await;
        Ran { code: status.code(), stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    pub(crate) async fn terminate(self) -> Ran {
        let kill = format!("kill -s TERM {}", self.child.id());
        assert!(Command::new("/bin/sh").args(["-c", &kill]).status().unwrap().success());
        self.exits().await
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _already_gone = self.child.kill();
        let _reaped = self.child.wait();
    }
}

pub(crate) fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

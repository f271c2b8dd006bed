//! Applies a stack and waits until it is Ready.
//!
//! `cargo run -p lazuli-bus --example apply -- FILE [SECONDS]`

use std::{env, fs, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use lazuli_bus::{
    Client, NatsSettings,
    api::{ErrorCode, condition, read_manifests, v1::Error},
};

#[tokio::main]
async fn main() -> Result<()> {
    let file = env::args().nth(1).context("usage: apply FILE [SECONDS]")?;
    let seconds = env::args().nth(2).map_or(Ok(600), |text| text.parse()).context("SECONDS")?;

    let text = fs::read(&file).with_context(|| format!("cannot read {file}"))?;
    let stacks = read_manifests(&text).map_err(|problems| Error::listing(ErrorCode::Invalid, problems))?;
    let [stack] = <[_; 1]>::try_from(stacks).map_err(|_| anyhow!("{file} must hold one stack"))?;

    let client = Client::connect(&NatsSettings::from_env()?).await?;
    let applied = client.apply(stack, Vec::new()).await?.stack.unwrap_or_default();
    let Ok(ready) = tokio::time::timeout(Duration::from_secs(seconds), client.wait_ready(&applied)).await
    else {
        let stack = client.get(applied.namespace(), applied.name()).await?;
        let ready = stack.condition(condition::READY).cloned().unwrap_or_default();
        bail!("not Ready after {seconds} s: {}: {}", ready.reason, ready.message);
    };
    let stack = ready?;
    println!("{} is Ready at generation {}", stack.name(), stack.generation());
    Ok(())
}

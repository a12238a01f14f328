//! The configuration file, and reloading it.

use std::{
    collections::HashMap,
    error::Error,
    path::PathBuf,
    sync::{Arc, RwLock},
    time::Duration,
};

use rateweir::{ClientAddress, Quota};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    anonymous: Option<Quota>,
    global: Option<Quota>,
    trusted_proxies: Vec<String>,
    plans: HashMap<String, Quota>,
    keys: HashMap<String, String>,
}

pub struct Limits {
    pub anonymous: Quota,
    pub global: Option<Quota>,
    pub clients: ClientAddress,
    pub plan_by_key: HashMap<Vec<u8>, Quota>,
}

/// Where limits come from.
pub struct Source {
    pub path: Option<PathBuf>,
    pub anonymous: Quota,
    /// Says whether the limiter can hold a quota.
    pub check: Box<dyn Fn(Quota) -> Result<(), String> + Send + Sync>,
}

impl Source {
    fn read(&self) -> Result<String, String> {
        self.path.as_ref().map_or(Ok(String::new()), |path| {
            std::fs::read_to_string(path).map_err(|error| error.to_string())
        })
    }

    fn parse(&self, text: &Result<String, String>) -> Result<Limits, String> {
        let parse = || -> Result<Limits, Box<dyn Error>> {
            let text = text.as_deref().map_err(String::clone)?;
            // More likely a failed save than a wish to drop every plan and the cap.
            if self.path.is_some() && text.trim().is_empty() {
                return Err("the file is empty; for no settings, leave a comment in it".into());
            }
            let file: File = toml::from_str(text)?;
            let anonymous = file.anonymous.unwrap_or(self.anonymous);
            file.plans
                .values()
                .chain(&file.global)
                .chain([&anonymous])
                .try_for_each(|&quota| (self.check)(quota))?;
            let plan = |name: &String| {
                file.plans
                    .get(name)
                    .copied()
                    .ok_or(format!("a key has the plan {name:?}, which is not under [plans]"))
            };
            let plan_by_key = file
                .keys
                .iter()
                .map(|(key, name)| Ok((key.clone().into_bytes(), plan(name)?)))
                .collect::<Result<_, String>>()?;
            Ok(Limits {
                anonymous,
                global: file.global,
                clients: ClientAddress::behind(&file.trusted_proxies)?,
                plan_by_key,
            })
        };
        parse().map_err(|error| match &self.path {
            Some(path) => format!("{}: {error}", path.display()),
            None => error.to_string(),
        })
    }

    /// Loads the limits, and keeps them up to date.
    pub fn watch(self) -> Result<Arc<RwLock<Limits>>, String> {
        let mut applied = self.read();
        let limits = Arc::new(RwLock::new(self.parse(&applied)?));
        let live = Arc::clone(&limits);
        tokio::spawn(async move {
            let mut seen = applied.clone();
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                let earlier = std::mem::replace(&mut seen, self.read());
                // A file is taken once it has stopped changing, so a half-saved one is not.
                if seen != earlier || seen == applied {
                    continue;
                }
                applied = earlier;
                match self.parse(&applied) {
                    Ok(limits) => {
                        *live.write().unwrap() = limits;
                        eprintln!("reloaded the limits");
                    }
                    Err(error) => eprintln!("keeping the old limits: {error}"),
                }
            }
        });
        Ok(limits)
    }
}

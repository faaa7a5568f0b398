//! A master, its replica, and a sentinel that watches them.

use std::collections::HashMap;

use super::{Recipe, Server, addresses};
use crate::servers::eventually;

pub struct Sentinels {
    pub master: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    pub fn start() -> Self {
        Self::from(&Recipe::default(), "")
    }

    /// The sentinel takes `sentinel_config` in place of the recipe's lines. It calls the master `main`.
    pub fn from(recipe: &Recipe, sentinel_config: &str) -> Self {
        let master = Server::from(recipe);
        let replica = Server::from(&recipe.with(&format!("replicaof 127.0.0.1 {}", master.port)));
        replica.catch_up_with(&master);
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 5000\n{sentinel_config}",
            master.port
        );
        let sentinel = Server::launch(&Recipe { config, ..recipe.clone() }, true);
        eventually("the sentinel knows the replica", || {
            let replicas: Vec<HashMap<String, String>> = sentinel.ask("SENTINEL REPLICAS main");
            replicas.iter().any(|replica| replica["flags"] == "slave" && replica["master-link-status"] == "ok")
        });
        Self { master, replica, sentinels: vec![sentinel] }
    }

    pub fn url(&self) -> String {
        format!("{}+sentinel://{}/main", self.master.recipe.scheme(), addresses(&self.sentinels))
    }
}

//! A Redis Cluster of three masters.

use super::{Recipe, Server, addresses};
use crate::servers::eventually;

const SLOTS: usize = 16384;

pub struct Cluster {
    /// The masters in the order of their slots, then any replicas.
    pub nodes: Vec<Server>,
    recipe: Recipe,
}

impl Cluster {
    pub fn start() -> Self {
        Self::from(&Recipe::default())
    }

    pub fn from(recipe: &Recipe) -> Self {
        let recipe = recipe.with("cluster-enabled yes\ncluster-node-timeout 3000\ncluster-allow-replica-migration no");
        let cluster = Self { nodes: Vec::from_iter((0..3).map(|_| Server::from(&recipe))), recipe };
        for (i, node) in cluster.nodes.iter().enumerate() {
            node.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", i + 1));
            node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {} {}", i * SLOTS / 3, (i + 1) * SLOTS / 3 - 1));
        }
        (1..3).for_each(|newcomer| cluster.introduce(newcomer));
        cluster.wait_until_whole();
        cluster
    }

    pub fn url(&self) -> String {
        format!("{}+cluster://{}", self.recipe.scheme(), addresses(&self.nodes[..3]))
    }

    /// Adds a replica of a master to the end of `nodes`.
    pub fn add_replica(&mut self, master: usize) {
        self.nodes.push(Server::from(&self.recipe));
        self.introduce(self.nodes.len() - 1);
        self.wait_until_whole();
        let (replica, id) = (self.nodes.last().unwrap(), self.id(master));
        eventually("the replica knows its master", || {
            replica.try_ask::<()>(&format!("CLUSTER REPLICATE {id}")).is_ok()
        });
        replica.catch_up_with(&self.nodes[master]);
        let knows = |node: &Server| node.ask::<String>("CLUSTER NODES").contains(&format!("slave {id}"));
        eventually("every node knows the replica", || self.nodes.iter().all(knows));
    }

    /// Moves a slot between masters as `redis-cli --cluster reshard` does, and calls `meanwhile` after each step.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, meanwhile: impl Fn()) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        source.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
        meanwhile();
        for key in source.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1000")) {
            source.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", target.port));
            meanwhile();
        }
        for node in [target, source] {
            node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
            meanwhile();
        }
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].ask("CLUSTER MYID")
    }

    fn introduce(&self, newcomer: usize) {
        for node in &self.nodes[..newcomer] {
            node.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", self.nodes[newcomer].port));
        }
    }

    fn wait_until_whole(&self) {
        let is_whole = |node: &Server| {
            let info: String = node.ask("CLUSTER INFO");
            info.contains("cluster_state:ok") && info.contains(&format!("cluster_known_nodes:{}", self.nodes.len()))
        };
        eventually("the cluster is whole", || self.nodes.iter().all(is_whole));
    }
}

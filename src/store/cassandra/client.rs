//! The connection to a cluster, and what its failures mean. The driver itself resends nothing that is conditional.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::{Duration, Instant};

use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::policies::load_balancing::DefaultPolicy;
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency, SerialConsistency};

use super::Settings;
use crate::error::{Error, Result};
use crate::store::tls;

/// Longer than the server's own limits, so that its account of a timeout comes first.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);
/// No attempt at a request begins later than this after the first.
const PATIENCE: Duration = Duration::from_secs(20);
const KEEPALIVE: Duration = Duration::from_secs(5);

/// A row of a result that borrows nothing from it.
pub trait OwnedRow: for<'a> DeserializeRow<'a, 'a> {}
impl<T: for<'a> DeserializeRow<'a, 'a>> OwnedRow for T {}

pub struct Client {
    pub session: Session,
    /// Every request goes to a node of this one, even after the cluster has gained another.
    pub datacenter: String,
    label: String,
}

impl Client {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let label = settings.describe();
        let mut builder = SessionBuilder::new()
            .known_nodes(&settings.hosts)
            .keyspaces_to_fetch([&settings.keyspace])
            .fetch_full_schema_metadata(false)
            .keepalive_interval(KEEPALIVE)
            .keepalive_timeout(2 * KEEPALIVE);
        if let Some((user, password)) = &settings.login {
            builder = builder.user(user, &password.0);
        }
        if settings.tls {
            builder = builder.tls_context(Some(tls::config("cassandra", settings.ca_file.as_deref(), None)?));
        }
        let advice = "check that the server is up, and `hosts`, `username`, `password` and `tls`";
        let session = builder.build().await;
        let session = session.map_err(|error| Error::Io(format!("{label}: cannot connect: {error}; {advice}")))?;
        let datacenter = local_datacenter(&session, settings)?;
        session.get_default_execution_profile_handle().clone().map_to_another_profile(profile(&datacenter));
        Ok(Self { session, datacenter, label })
    }

    pub fn failed(&self, why: impl Display) -> Error {
        Error::Io(format!("{}: {why}", self.label))
    }

    pub fn refused(&self, why: impl Display) -> Error {
        Error::Refused(format!("{}: {why}", self.label))
    }

    pub async fn prepare(&self, text: String) -> Result<PreparedStatement> {
        self.session.prepare(text).await.map_err(|error| self.failed(error))
    }

    /// Repeats a request that is safe to repeat, until it is answered or patience runs out.
    pub async fn insist<T, F>(&self, patience: &mut Patience, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, ExecutionError>>,
    {
        loop {
            match request().await {
                Ok(answer) => return Ok(answer),
                Err(error) if !is_rejection(&error) && patience.pause().await => log::debug!("{}", self.failed(error)),
                Err(error) => return Err(self.failed(error)),
            }
        }
    }

    /// Runs a statement that is safe to repeat.
    pub async fn execute(&self, statement: &PreparedStatement, values: impl SerializeRow) -> Result<QueryResult> {
        self.insist(&mut Patience::new(), || self.session.execute_unpaged(statement, &values)).await
    }

    pub async fn select<R: OwnedRow>(&self, query: &PreparedStatement, values: impl SerializeRow) -> Result<Vec<R>> {
        self.decode(self.execute(query, values).await?)
    }

    pub fn decode<R: OwnedRow>(&self, result: QueryResult) -> Result<Vec<R>> {
        let result = result.into_rows_result().map_err(|error| self.failed(error))?;
        let rows = result.rows().map_err(|error| self.failed(error))?;
        rows.map(|row| row.map_err(|error| self.failed(error))).collect()
    }
}

fn local_datacenter(session: &Session, settings: &Settings) -> Result<String> {
    let cluster = session.get_cluster_state();
    let known = BTreeSet::from_iter(cluster.get_nodes_info().iter().filter_map(|node| node.datacenter.as_ref()));
    let chosen = settings.datacenter.as_ref().or(known.first().copied().filter(|_| known.len() == 1));
    let refusal = || format!("{}: set `datacenter` to one of the cluster's: {known:?}", settings.describe());
    chosen.filter(|chosen| known.contains(chosen)).cloned().ok_or_else(|| Error::Refused(refusal()))
}

fn profile(datacenter: &str) -> ExecutionProfile {
    // Requests for a partition go to one replica while it is up. They queue there, where two would contend.
    let policy = DefaultPolicy::builder().enable_shuffling_replicas(false).prefer_datacenter(datacenter.into());
    ExecutionProfile::builder()
        .load_balancing_policy(policy.permit_dc_failover(false).build())
        .consistency(Consistency::LocalQuorum)
        .serial_consistency(Some(SerialConsistency::LocalSerial))
        .request_timeout(Some(REQUEST_TIMEOUT))
        .build()
}

/// Whether the request was turned away before it could have any effect, and would be again.
pub fn is_rejection(error: &ExecutionError) -> bool {
    use DbError::{ConfigError, Invalid, ProtocolError, SyntaxError, Unauthorized};
    match error {
        ExecutionError::BadQuery(_) => true,
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(error, _)) => {
            matches!(error, ConfigError | Invalid | ProtocolError | SyntaxError | Unauthorized)
        }
        _ => false,
    }
}

/// The bound on the attempts at one request, and the growing pauses between them.
pub struct Patience {
    pub deadline: Instant,
    pause: Duration,
}

impl Patience {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + PATIENCE, pause: Duration::from_millis(10) }
    }

    /// Waits before another attempt, or says that there is to be none.
    pub async fn pause(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.pause.mul_f32(0.5 + fastrand::f32())).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(500));
        true
    }
}

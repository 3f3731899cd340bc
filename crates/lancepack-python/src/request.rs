//! One call from Python.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use lancepack::{
    BudgetMode, CleanupOptions, Engine, EngineOptions, ErrorKind, IndexOptions, KeepOne, Keys, OptimizeOptions,
    PlanOptions, Report, RowAddress, RowId,
};
use lancepack::{
    PurgeOptions, RepairOptions, Scope, Selection, Storage, Table, TableOutcome, Task, TaskResult, VerifyOptions,
    Version, parse, text,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(crate) struct CallError(pub ErrorKind, pub String);

impl<E: Into<lancepack::Error>> From<E> for CallError {
    fn from(error: E) -> Self {
        let error = error.into();
        Self(error.kind(), text::error(&error))
    }
}

fn usage(name: &str, problem: impl std::fmt::Display) -> CallError {
    CallError(ErrorKind::Usage, format!("{name}: {problem}"))
}

pub(crate) struct Reply {
    pub value: Value,
    pub text: String,
    pub rows: Option<RecordBatch>,
}

fn reply<T: Serialize>(value: &T, render: impl FnOnce(&T) -> String) -> Reply {
    Reply { value: json!(value), text: render(value), rows: None }
}

pub(crate) struct Request {
    fields: Map<String, Value>,
    pub bar: bool,
}

/// A number of bytes, or text such as `1GiB`.
fn size(name: &str, value: &Value) -> Result<Option<u64>, CallError> {
    match value {
        Value::String(text) => parse::size(text).map(Some).map_err(|problem| usage(name, problem)),
        other => serde_json::from_value(other.clone()).map_err(|problem| usage(name, problem)),
    }
}

impl Request {
    pub(crate) fn parse(json: &str) -> Result<Self, CallError> {
        let fields: Map<String, Value> =
            serde_json::from_str(json).map_err(|problem| usage("the arguments", problem))?;
        Ok(Self { bar: fields.get("bar") == Some(&Value::Bool(true)), fields })
    }

    fn get<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, CallError> {
        let value = self.fields.get(name).filter(|value| !value.is_null());
        value.map_or_else(|| Ok(T::default()), |value| T::deserialize(value).map_err(|problem| usage(name, problem)))
    }

    pub(crate) fn engine_options(&self) -> Result<EngineOptions, CallError> {
        let mut options = EngineOptions::default();
        options.memory_limit_bytes = size("memory_limit", &self.get("memory_limit")?)?;
        options.threads = self.get::<Option<u16>>("num_threads")?.map(usize::from);
        options.spill_directory = self.get("spill_dir")?;
        options.store.fsync = self.get::<Option<bool>>("fsync")?.unwrap_or(true);
        options.store.storage_options = self.get::<BTreeMap<String, String>>("storage_options")?;
        Ok(options)
    }

    fn plan_options(&self) -> Result<PlanOptions, CallError> {
        let mut given: Map<String, Value> = self.get("plan")?;
        for (name, value) in &mut given {
            *value = match (name.as_str(), &*value) {
                ("max_bytes_per_file" | "min_bytes_per_file" | "max_source_bytes" | "max_sort_bytes", _) => {
                    json!(size(name, value)?)
                }
                ("scope", Value::String(text)) => json!(text.parse::<Scope>()?),
                ("source_budget_mode", Value::String(text)) => json!(text.parse::<BudgetMode>()?),
                ("storage", Value::String(text)) => json!(text.parse::<Storage>()?),
                _ => value.take(),
            };
            // Each option is parsed by itself first, so that an error can name it.
            serde_json::from_value::<PlanOptions>(json!({ name: value })).map_err(|problem| usage(name, problem))?;
        }
        serde_json::from_value(given.into()).map_err(|problem| usage("the options", problem))
    }

    fn keys(&self) -> Result<Keys, CallError> {
        Ok(match (self.get::<Option<Vec<RowId>>>("row_ids")?, self.get::<Option<Vec<RowAddress>>>("addresses")?) {
            (Some(ids), _) => Keys::RowIds(ids),
            (_, Some(addresses)) => Keys::Addresses(addresses),
            _ => Keys::Offsets(self.get("offsets")?),
        })
    }

    fn cleanup_options(&self) -> Result<CleanupOptions, CallError> {
        let mut options = CleanupOptions::default();
        let duration = |name, text: String| parse::duration(&text).map_err(|problem| usage(name, problem));
        options.older_than =
            self.get::<Option<String>>("older_than")?.map(|age| duration("older_than", age)).transpose()?;
        for (interval, age) in self.get::<Vec<(String, String)>>("keep_one")? {
            options.keep_one.push(KeepOne::new(duration("keep_one", interval)?, Some(duration("keep_one", age)?)));
        }
        options.versions = self.get("versions")?;
        options.error_if_tagged_old_versions = self.get("error_if_tagged_old_versions")?;
        options.delete_rate_limit = self.get("delete_rate_limit")?;
        options.delete_concurrency = self.get("delete_concurrency")?;
        options.retain_versions = self.get::<Option<std::num::NonZeroU64>>("retain_versions")?.map(u64::from);
        options.delete_unverified = self.get("delete_unverified")?;
        options.assume_no_clones = self.get("assume_no_clones")?;
        options.dry_run = self.get("dry_run")?;
        Ok(options)
    }

    fn index_options(&self) -> Result<IndexOptions, CallError> {
        let mut options = IndexOptions::default();
        options.names = self.get("names")?;
        options.retrain = self.get("retrain")?;
        options.max_rows_per_segment = self.get("max_rows_per_segment")?;
        options.num_indices_to_merge = self.get("num_indices_to_merge")?;
        options.max_rows_to_consolidate = self.get("max_rows_to_consolidate")?;
        Ok(options)
    }

    fn optimize_options(&self) -> Result<OptimizeOptions, CallError> {
        let mut options = OptimizeOptions::default();
        options.plan = self.plan_options()?;
        options.index = Some(self.index_options()?);
        options.cleanup = Some(self.cleanup_options()?);
        Ok(options)
    }

    /// One pass, as the outcome and the text of each table.
    async fn maintain(&self, engine: &Engine, uri: &str) -> Result<Reply, CallError> {
        let mut selection = Selection::default();
        selection.include = self.get("include")?;
        selection.exclude = self.get("exclude")?;
        selection.branch = self.get("branch")?;
        let retention = Some(self.cleanup_options()?)
            .filter(|limits| limits.older_than.is_some() || limits.retain_versions.is_some());
        let indexing = (!self.get::<bool>("no_index")?).then(IndexOptions::default);
        let maintenance =
            engine.maintenance(uri, self.plan_options()?, retention)?.assume_no_clones(self.get("assume_no_clones")?);
        let mut outcomes =
            maintenance.indexing(indexing).selecting(selection).dry_run(self.get("dry_run")?).pass().await?;
        TableOutcome::sort_worst_first(&mut outcomes);
        let describe = |outcome: &TableOutcome| {
            let mut value = json!(outcome);
            if let Some(plan) = &outcome.plan {
                value["plan"]["compaction"]["tasks"] = plan.compaction.tasks.iter().map(Task::to_json).collect();
            }
            (value, text::sanitized(&text::outcome(outcome)))
        };
        Ok(reply(&Vec::from_iter(outcomes.iter().map(describe)), |_| String::new()))
    }

    /// The URI of the branch that is asked for or that a handle is on, and whether the handle is at a detached version.
    async fn locate(&self, table: Table) -> Result<(String, bool), CallError> {
        // The URI stays as it was given if it can, since a link in it says in which directory to look for clones.
        let given = self.get::<String>("table")?;
        let uri_of =
            |branch: Table| Some(branch.store().uri()).filter(|uri| *uri != table.store().uri()).unwrap_or(given);
        if let Some(name) = self.get::<Option<String>>("branch")? {
            return Ok((uri_of(table.branch(&name).await?), false));
        }
        let manifest = BASE64_STANDARD.decode(self.get::<String>("manifest")?);
        let manifest = manifest.map_err(|problem| usage("the dataset's manifest", problem))?;
        let (branch, version) = table.branch_of_open_manifest(&manifest).await?;
        Ok((uri_of(branch), version.is_detached()))
    }

    pub(crate) async fn execute(self, engine: Engine) -> Result<Reply, CallError> {
        let operation = self.get::<String>("operation")?;
        let uri = self.get::<String>("table")?;
        let started = Instant::now();
        let report = |report: Report| reply(&report, |report| text::report(report, started.elapsed()));
        let open = || open(&engine, &uri);
        Ok(match operation.as_str() {
            "compact" => report(engine.compact(&open().await?, &self.plan_options()?).await?),
            "index" if self.get("dry_run")? => {
                reply(&engine.plan_index(&open().await?, &self.index_options()?).await?, text::index_plan)
            }
            "index" => reply(&engine.index(&open().await?, &self.index_options()?).await?, |report| {
                text::indexing(report, started.elapsed())
            }),
            "optimize" if self.get("dry_run")? => {
                let plan = engine.plan_optimize(&open().await?, &self.optimize_options()?).await?;
                let mut reply = reply(&plan, text::optimize_plan);
                reply.value["compaction"]["tasks"] = plan.compaction.tasks.iter().map(Task::to_json).collect();
                reply
            }
            "optimize" => reply(&engine.optimize(&open().await?, &self.optimize_options()?).await?, |report| {
                text::optimization(report, started.elapsed())
            }),
            "run_json" => reply(&engine.run_json(&self.get::<String>("task")?).await?, |_| String::new()),
            "migrate" => {
                let options = self.plan_options()?;
                let version =
                    options.data_storage_version.ok_or_else(|| usage("data_storage_version", "it is missing"))?;
                report(engine.migrate(&open().await?, version, &options).await?)
            }
            "plan" => {
                let plan = engine.plan(&open().await?, &self.plan_options()?).await?;
                let mut reply = reply(&plan, text::plan);
                reply.value["tasks"] = plan.tasks.iter().map(Task::to_json).collect();
                reply
            }
            "run" => {
                let task = Task::from_json(self.get::<String>("task")?.as_bytes(), "the task")?;
                let result = engine.run(&open().await?, &task).await?;
                reply(&result.to_json(), |_| text::result(&result))
            }
            "commit" => {
                let files: Vec<String> = self.get("results")?;
                let results: Vec<_> = files
                    .iter()
                    .map(|file| TaskResult::from_json(file.as_bytes(), "a result"))
                    .collect::<Result<_, _>>()?;
                report(match self.get("drop_conflicts")? {
                    true => engine.commit_what_holds(&open().await?, &results).await?,
                    false => engine.commit(&open().await?, &results).await?,
                })
            }
            "cleanup" => reply(&engine.cleanup(&open().await?, &self.cleanup_options()?).await?, text::cleanup),
            "maintain" => self.maintain(&engine, &uri).await?,
            "repair" => {
                let mut options = RepairOptions::default();
                options.accept_data_loss = self.get("accept_data_loss")?;
                options.quick = self.get("quick")?;
                options.dry_run = self.get("dry_run")?;
                reply(&engine.repair(&open().await?, &options).await?, text::repair)
            }
            "purge" => {
                let mut options = PurgeOptions::default();
                options.delete_unverified = self.get("delete_unverified")?;
                options.assume_no_clones = self.get("assume_no_clones")?;
                options.force_rewrite = self.get("force_rewrite")?;
                options.dry_run = self.get("dry_run")?;
                reply(&engine.purge(&open().await?, &options).await?, text::purge)
            }
            "verify" => {
                let mut options = VerifyOptions::default();
                options.deep = self.get("deep")?;
                reply(&engine.verify(&open().await?, &options).await?, text::verification)
            }
            "inspect" => reply(&engine.inspect(&open().await?).await?, |health| text::health(health, &uri)),
            "take" => {
                let table = open().await?;
                let columns = self.get::<Option<Vec<String>>>("columns")?;
                let columns: Option<Vec<&str>> =
                    columns.as_ref().map(|names| names.iter().map(String::as_str).collect());
                let snapshot = match self.get::<Option<Version>>("version")? {
                    Some(version) => table.at(version).await?,
                    None => table.latest().await?,
                };
                Reply {
                    value: Value::Null,
                    text: String::new(),
                    rows: Some(snapshot.take(&self.keys()?, columns.as_deref()).await?),
                }
            }
            "locate" => reply(&self.locate(open().await?).await?, |_| String::new()),
            "latest_version" => reply(&open().await?.latest_version().await?, |_| String::new()),
            "sizes" => {
                let sizes = self
                    .get::<Vec<Value>>("sizes")?
                    .iter()
                    .map(|value| size("a size", value))
                    .collect::<Result<Vec<_>, _>>()?;
                reply(&sizes, |_| String::new())
            }
            "merge" => {
                let merged = self.get::<Vec<Report>>("reports")?.into_iter().reduce(Report::followed_by);
                let elapsed = Duration::from_secs_f64(self.get("seconds")?);
                reply(&merged.ok_or_else(|| usage("reports", "there are none"))?, |report| {
                    text::report(report, elapsed)
                })
            }
            other => return Err(usage(other, "there is no such operation")),
        })
    }
}

async fn open(engine: &Engine, uri: &str) -> Result<Table, CallError> {
    match engine.open(uri).await {
        Err(error) if error.location_without_table().is_some() => {
            Err(CallError(error.kind(), text::error_with_suggestions(&error, &engine.tables_near(uri).await)))
        }
        opened => Ok(opened?.for_immediate_use()),
    }
}

//! `parquet`, as DuckDB reads it.

use std::fs;

use serde_json::{Value, json};
use tracer_tests::*;

use super::inputs::*;

/// The rows of `query`, run after `setup`.
pub fn duckdb(dir: &Scratch, setup: &str, query: &str) -> Vec<Value> {
    let script = "
import duckdb, sys
duckdb.execute(sys.argv[1])
for row, in duckdb.execute(f'SELECT to_json(r) FROM ({sys.argv[2]}) r').fetchall(): print(row)";
    let query = query.trim().trim_end_matches(';');
    dir.command(python()).args(["-c", script, &format!("SELECT 1; {setup}"), query]).ok().json_lines()
}

fn manual() -> String {
    fs::read_to_string(repo().join("docs/export.md")).unwrap()
}

pub fn parquet_has_a_row_for_each_sample(mode: Mode) {
    let dir = Scratch::new();
    let samples = record_awkward(&dir, mode, &[]);
    let start: i64 = dir.info("tracer.data").start.unix_ns.parse().unwrap();
    export(&dir, "-o out.parquet").ok();
    let rows = duckdb(&dir, "", "SELECT * REPLACE (epoch_us(time) AS time) FROM 'out.parquet'");
    assert_eq!(rows.len(), samples.len());
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    for (row, sample) in rows.iter().zip(&samples) {
        for column in ["event", "period", "cpu", "pid", "tid", "comm"] {
            assert_eq!(row[column], sample.json[column], "{column}");
        }
        assert_eq!([&row["host"], &row["elapsed_ns"]], [&json!(host), &json!(sample.time)]);
        assert_eq!([&row["cut"], &row["symbol"]], [&json!(sample.cut_reason), &row["stack"][0]]);
        assert!((row["time"].as_i64().unwrap() - (start + sample.time) / 1000).abs() < 100_000, "{row}");
        let stack = row["stack"].as_array().unwrap().iter().map(|name| named(name.as_str().unwrap()));
        assert_eq!(stack.collect::<Vec<_>>(), names(sample));
        let binaries = row["frames"].as_array().unwrap().iter().map(|frame| frame["dso"].as_str());
        assert!(binaries.eq(sample.stack.iter().map(|frame| frame.dso.as_deref())), "{row}");
    }

    let manual = manual();
    let table =
        manual.split("| Column |").nth(1).unwrap().lines().skip(2).take_while(|line| !line.is_empty());
    let columns = duckdb(&dir, "", "DESCRIBE FROM 'out.parquet'");
    assert!(
        table.map(|line| line.split('`').nth(1)).eq(columns.iter().map(|row| row["column_name"].as_str()))
    );
}

pub fn parquet_has_inlined_frames_and_fields() {
    require!(is_root(), "tracepoints need root");
    let dir = Scratch::new();
    let samples = record_awkward(&dir, Mode::Raw, &["-e", EPOLL_CTL]);
    export(&dir, "--inline -o out.parquet").ok();
    let args = duckdb(&dir, "", "SELECT args FROM 'out.parquet' WHERE args IS NOT NULL");
    assert_eq!(args.len(), 10);
    assert!(args.iter().map(|row| &row["args"]).eq(of_event(&samples, EPOLL_CTL).map(|sample| &sample.args)));
    let query = "SELECT stack[2] AS caller, frames[1].inlined AS inlined, frames[2].line AS line,
        parse_filename(frames[1].file) AS file FROM 'out.parquet' WHERE symbol = 'inlined_spin' LIMIT 1";
    let expected = json!({"caller": FUNCTION, "inlined": true, "line": 14, "file": "awkward.c"});
    assert_eq!(duckdb(&dir, "", query), [expected]);
}

pub fn parquet_spans_row_groups() {
    let dir = Scratch::new();
    dir.write("tracer.data", &Synthetic::steady("here", 140_000).lost(140_001, 0, 9).0);
    export(&dir, "-o out.parquet").ok();
    let query = "SELECT count(*) AS rows, (SELECT num_row_groups FROM parquet_file_metadata('out.parquet')) AS groups,
        (SELECT decode(value) FROM parquet_kv_metadata('out.parquet') WHERE decode(key) = 'tracer.lost') AS lost
        FROM 'out.parquet' WHERE frames[1].position = 4096 + epoch_ms(time) % 64 AND len(stack) = 3";
    assert_eq!(duckdb(&dir, "", query), [json!({"rows": 140_000, "groups": 2, "lost": "9"})]);
}

pub fn the_documented_fleet_query_ranks_functions() {
    let dir = Scratch::new();
    fs::create_dir(dir.path("fleet")).unwrap();
    dir.record(Mode::Raw).args(["-e", "cpu-clock", "--"]).arg(workload("split")).arg("400").ok();
    dir.write("far", &Synthetic::new("far").sample(1, 0).sample(3_600_001, 0).sample(3_600_002, 0).0);
    dir.write("idle", Synthetic::new("idle").0);
    for name in ["tracer.data", "far", "idle"] {
        export(&dir, &format!("{name} -o fleet/{name}.parquet")).ok();
    }
    let manual = manual();
    let sql: Vec<_> = manual.split("```sql").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let (far, here): (Vec<_>, Vec<_>) =
        duckdb(&dir, sql[0], sql[1]).into_iter().partition(|row| row["host"] == "far");
    let hours: Vec<_> = far.iter().map(|row| &row["hour"].as_str().unwrap()[..16]).collect();
    assert_eq!(hours, ["2027-01-01 00:00", "2027-01-01 01:00"]);
    // The recording may straddle an hour.
    if here.iter().all(|row| row["hour"] == here[0]["hour"]) {
        assert_eq!([&here[0]["symbol"], &here[1]["symbol"]], ["three_quarters", "one_quarter"]);
        assert!((60.0..85.0).contains(&here[0]["share"].as_f64().unwrap()), "{here:?}");
    }
}

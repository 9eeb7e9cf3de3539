//! One offline page with a flame graph, timelines and the ledger. What runs in the browser is in `page/`.

mod rows;

use std::io::Write;

use base64::Engine;
use serde_json::{Value, json};

use self::rows::Rows;
use crate::model::{EventKind, Name, Source, printable};
use crate::view::missing;
use crate::view::{Summary, info};

const TEMPLATE: &str = include_str!("page/page.html");
const STYLES: [&str; 3] =
    [include_str!("page/page.css"), include_str!("page/timeline.css"), include_str!("page/flame.css")];

/// Each after those that it imports. They become one module, so their top-level names must differ.
const SCRIPTS: [&str; 11] = [
    include_str!("page/dom.js"),
    include_str!("page/format.js"),
    include_str!("page/recording.js"),
    include_str!("page/selection.js"),
    include_str!("page/tree.js"),
    include_str!("page/flame.js"),
    include_str!("page/timeline.js"),
    include_str!("page/range.js"),
    include_str!("page/functions.js"),
    include_str!("page/ledger.js"),
    include_str!("page/main.js"),
];

pub fn write(source: &mut dyn Source, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut rows = Rows::new(source.description());
    let origin = source.description().start.monotonic;
    let summary = Summary::read(source, origin, |batch| rows.add(batch))?;
    let columns = base64::engine::general_purpose::STANDARD.encode(rows.finish()?);
    // With no `<` in it, nothing that a recorded program named can end the element that holds the data.
    let data = data(&summary, &rows).to_string().replace('<', "\\u003c");
    let code = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let code: String = code.filter(|line| !line.starts_with("import ")).collect();
    let (head, tail) = TEMPLATE.split_once("<!-- contents -->").expect("the template has a place for them");
    write!(
        out,
        "{head}<style>\n{}</style>\n\
         <script id=\"data\" type=\"application/json\">{data}</script>\n\
         <script id=\"columns\" type=\"text/plain\">{columns}</script>\n\
         <script type=\"module\">\n{code}</script>{tail}",
        STYLES.concat()
    )?;
    Ok(())
}

/// The `Data` of recording.js.
fn data(summary: &Summary, rows: &Rows) -> Value {
    let description = &summary.description;
    let events = description.events_with_ids().map(|(id, event)| {
        json!({
            "name": printable(&event.name),
            "role": match event.kind {
                kind if kind.is_on_cpu() => "on-cpu",
                EventKind::Wait => "off-cpu",
                _ => "other",
            },
            "missing": missing::of_samples(&summary.ledger.event(id)),
        })
    });
    let functions = rows.tree.functions.values().iter();
    let functions = functions.map(|it| json!([it.name.to_string(), it.module.to_string(), it.kernel]));
    let host = |host| description.merged_host(host).map(Name::to_string);
    let threads = rows.threads.values().iter().zip(&rows.thread_names);
    let threads = threads.map(
        |(&(id, pid, tid), name)| json!({"host": host(id), "pid": pid, "tid": tid, "comm": name.to_string()}),
    );
    let cpus = rows.cpus.values().iter().map(|&(id, cpu)| json!({"host": host(id), "cpu": cpu}));
    let facts = info::facts(summary).into_iter().map(|(label, value)| json!([label, printable(&value)]));
    let missing = summary.missing().into_iter().map(|sentence| Value::from(printable(&sentence)));
    json!({
        "info": summary.json(),
        "facts": facts.collect::<Value>(),
        "missing": missing.collect::<Value>(),
        "events": events.collect::<Value>(),
        "functions": functions.collect::<Value>(),
        "threads": threads.collect::<Value>(),
        "cpus": cpus.collect::<Value>(),
        "calls": rows.tree.calls.len(),
        "rows": rows.len(),
        "tick": rows.tick(),
        "coarsened": rows.tick() > rows::FINEST_TICK,
    })
}

//! Fit a batch of models, with the items and the results as Arrow columns.
//!
//!     cargo run --manifest-path examples/rust/Cargo.toml http://127.0.0.1:8000 examples/decay.csv

use std::{collections::HashMap, env, error::Error, fs, sync::Arc};

use arrow_array::{cast::AsArray, types::Float64Type, Array, ArrayRef, ListArray, RecordBatch, StringArray};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};

const ARROW: &str = "application/vnd.apache.arrow.stream";
const MODELS: [&str; 3] = ["t0*exp(-t1*x0)", "t0/(1 + t1*x0)", "t0*exp("];

fn post(url: &str) -> ureq::Request {
    match env::var("SRGRAD_API_KEY") {
        Ok(key) => ureq::post(url).set("Authorization", &format!("Bearer {key}")),
        Err(_) => ureq::post(url),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, file] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("give the service's URL and a data file".into());
    };
    let reply = post(&format!("{url}/v1/datasets")).send_bytes(&fs::read(file)?)?;
    let dataset: serde_json::Value = serde_json::from_reader(reply.into_reader())?;
    let id = dataset["id"].as_str().ok_or("the reply has no id")?;

    // A row for each item. The request's other fields are JSON, in the schema's metadata.
    let starts = ListArray::from_iter_primitive::<Float64Type, _, _>(MODELS.map(|_| Some([Some(1.0); 2])));
    let items = RecordBatch::try_from_iter([
        ("expression", Arc::new(StringArray::from(MODELS.to_vec())) as ArrayRef),
        ("theta", Arc::new(starts) as ArrayRef),
    ])?;
    let fields = HashMap::from([("srgrad".to_string(), r#"{"loss": "sse"}"#.to_string())]);
    let schema = arrow_schema::Schema::new_with_metadata(items.schema().fields().clone(), fields);
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(&items)?;

    let reply = post(&format!("{url}/v1/datasets/{id}/fit/batch"))
        .set("Content-Type", ARROW)
        .set("Accept", ARROW)
        .send_bytes(&writer.into_inner()?)?;
    for results in StreamReader::try_new(reply.into_reader(), None)? {
        let results = results?;
        let (losses, thetas) = (results["loss"].as_primitive::<Float64Type>(), results["theta"].as_list::<i32>());
        for row in 0..results.num_rows() {
            if results["error"].is_valid(row) {
                println!("refused: {}", results["error"].as_struct()["detail"].as_string::<i32>().value(row));
            } else {
                println!("{} {:?}", losses.value(row), &thetas.value(row).as_primitive::<Float64Type>().values()[..]);
            }
        }
    }
    Ok(())
}

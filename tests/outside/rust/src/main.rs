//! Drives the server at the given URL, with the given key, through a generated client. It prints what it read.

use srgrad::apis::configuration::Configuration;
use srgrad::apis::{compute_api, datasets_api, jobs_api, Error};
use srgrad::models::*;

fn text(formula: &str) -> Option<Option<Box<Expression>>> {
    Some(Some(Box::new(Expression::Text(formula.into()))))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let keyless = Configuration { base_path: arguments.next().unwrap(), ..Default::default() };
    let server = Configuration { bearer_access_token: arguments.next(), ..keyless.clone() };

    if let Err(Error::ResponseError(reply)) = datasets_api::list_datasets(&keyless, None, None) {
        if let Some(datasets_api::ListDatasetsError::Status401(problem)) = reply.entity {
            println!("keyless {}", problem.code);
        }
    }

    let column = |values: [f64; 4]| values.map(Cell::Number).to_vec();
    let mut columns = ColumnsBody::new(
        [
            ("well".into(), ["A", "A", "A", "B"].map(|label| Cell::Text(label.into())).to_vec()),
            ("x".into(), column([0., 1., 2., 3.])),
            ("y".into(), column([1., 3., 5., 7.])),
        ]
        .into(),
    );
    columns.target = Some(Some(Box::new(Target::Text("y".into()))));
    columns.categories = Some(Some(vec!["well".into()]));
    let body = DatasetBody::ColumnsBody(Box::new(columns));
    #[rustfmt::skip]
    let data = datasets_api::register(
        &server, body, None, None, None, None, None, None, None, None, None, None, None, None,
        None, None, None, None, None, None,
    )?;
    println!("rows {}", data.rows);

    let item = |formula| FitItem { expression: text(formula), ..Default::default() };
    // An end that is not finite is written as null.
    let bounds = Some(Some(Box::new(Bounds::List(vec![vec![f64::NEG_INFINITY, 1.5]]))));
    let items = vec![item("t0*x + t1"), item("t0*("), FitItem { bounds, ..item("t0*x") }];
    let batch = FitBatch { report: Some(true), ..FitBatch::new(items.clone()) };
    for result in compute_api::fit_batch(&server, &data.id, batch)?.results {
        match result {
            FitResult::FitReply(fit) => println!("fit {:.6?} rank {:?}", fit.theta, fit.report.unwrap().rank),
            FitResult::Failure(bad) => println!("refused {} at {:?}", bad.error.code, bad.error.position),
        }
    }

    let theta = Some(Some(Box::new(Theta::List(vec![-1.]))));
    let request = EvaluateRequest { expression: text("log(t0*x)"), theta, ..Default::default() };
    let result = compute_api::evaluate(&server, &data.id, request)?;
    let gradient: Vec<_> = result.gradient.unwrap().iter().map(|slope| slope.as_f64()).collect();
    println!("{:?} {:?} {:?}", result.status, result.loss, gradient);

    let request = GroupsRequest { expression: text("t0*x + t1"), ..GroupsRequest::new("well".into()) };
    println!("groups {:?}", compute_api::fit_groups(&server, &data.id, request)?.status);

    let job = jobs_api::jobs(&server, &data.id, JobRequest::new(job_request::Kind::Fit, items))?;
    for _ in 0..600 {
        if jobs_api::read_job(&server, &job.id)?.state == job_reply::State::Done {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let results = jobs_api::job_results(&server, &job.id, None, None)?.results;
    let fitted: Vec<_> = results.iter().map(|result| matches!(result, JobResult::JobItemReply(_))).collect();
    println!("job {fitted:?}");
    Ok(())
}

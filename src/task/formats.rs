//! The published formats and our own, each recognised by a field that only it has.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::row::InputRow;
use super::{Answer, Dialect, StreamCase, Task, TaskTests, apps, contests, examples};
use crate::error::Result;
use crate::source::Language;
use crate::source::extract::{ItemKind, defines, items, words};

type RowParser = fn(&InputRow<'_>) -> Result<Task>;

/// Each format with the field that identifies it. The first match wins, so a format that extends
/// another with more fields must come before it.
const FORMATS: [(&str, RowParser); 9] = [
    ("visible_tests", own),
    ("hidden_tests", own),
    ("plus_input", evalplus),
    ("input_output", apps::record),
    ("public_test_cases", contests::record),
    ("db_id", spider),
    ("test_list", mbpp),
    ("stop_tokens", multipl_e),
    ("test", humaneval),
];

pub fn task(row: &InputRow<'_>) -> Result<Task> {
    let Some((_, format)) = FORMATS.iter().find(|(field, _)| row.has(field)) else {
        return Err(row.fault(format!(
            "not a task in any known format (HumanEval, EvalPlus, HumanEvalPack, MBPP, MultiPL-E, \
             APPS, Spider, BigCodeBench, LiveCodeBench, or ours with `visible_tests` or `project`); \
             its fields are {}",
            row.keys()
        )));
    };
    format(row)
}

fn language(row: &InputRow<'_>, name: &str) -> Result<Language> {
    Language::of_task(name).ok_or_else(|| {
        row.fault(format!(
            "we cannot judge {name}, only Python, C++, JavaScript, Rust, Go, Java and SQL"
        ))
    })
}

/// HumanEval and all that is shaped like it: BigCodeBench, and HumanEvalPack's six languages.
fn humaneval(row: &InputRow<'_>) -> Result<Task> {
    let id = row.id(&["task_id"])?;
    let language = match row.optional::<String>("language")? {
        Some(name) => language(row, &name)?,
        None => id.split('/').next().and_then(Language::of_task).unwrap_or(Language::Python),
    };
    let mut stub: String = row.get(row.either(&["prompt", "complete_prompt"]))?;
    let mut tests: String = row.get("test")?;
    let declaration = row.text(row.either(&["declaration", "code_prompt"]))?;
    let mut shown = row.text("example_test")?;
    shown += &row.optional::<Vec<String>>("given_tests")?.unwrap_or_default().join("\n");
    match language {
        // The solutions rely on headers that only the declaration includes.
        Language::Cpp => {
            let includes = declaration
                .lines()
                .filter(|line| line.starts_with("#include") && !stub.contains(line));
            stub = includes.flat_map(|line| [line, "\n"]).chain([&*stub]).collect();
        }
        Language::Go => {
            stub.insert_str(
                0,
                &row.text("import")
                    .map(|imports| if stub.contains(&imports) { String::new() } else { imports })?,
            );
            let setup = row.text("test_setup")?;
            tests.insert_str(0, &setup);
            shown.insert_str(0, if shown.trim().is_empty() { "" } else { &setup });
        }
        _ => {}
    }
    // HumanEvalPack misnames a few entry points.
    let named: String = row.get("entry_point")?;
    let is_right = language == Language::Python || defines(&stub, language, &named);
    let entry = if is_right { Some(named) } else { last_function(&stub, language) };
    let reference = row.optional("canonical_solution")?.map(|code: String| match &entry {
        // In MBPP converted to this format, the solution includes its own signature.
        Some(entry)
            if code.lines().any(|line| {
                line.strip_prefix("def ").and_then(|rest| words(rest).next()) == Some(entry)
            }) =>
        {
            Answer::Solution(code)
        }
        _ => Answer::Completion(code),
    });
    let buggy = row.optional("buggy_solution")?.map(Answer::Completion);
    let examples = Some(TaskTests::Script(shown)).filter(|tests| !tests.is_empty());
    let documented = || {
        if language == Language::Python {
            examples::in_docstring(&stub, entry.as_ref()?)
        } else {
            None
        }
    };
    let examples = examples.or_else(documented);
    Ok(Task {
        stub,
        declaration,
        entry,
        examples,
        reference,
        buggy,
        dialect: if row.has("code_prompt") { Dialect::BigCodeBench } else { Dialect::Plain },
        ..Task::new(id, language, TaskTests::Script(tests))
    })
}

/// The name of the last function in a stub, which is the one to be completed.
fn last_function(stub: &str, language: Language) -> Option<String> {
    let last = items(stub, language).into_iter().rfind(|item| item.kind == ItemKind::Definition)?;
    let member = (language == Language::Java).then(|| last.members(language).pop()).flatten();
    member.unwrap_or(last).names.pop()
}

/// EvalPlus's native form, which has inputs but no outputs.
fn evalplus(row: &InputRow<'_>) -> Result<Task> {
    let id = row.id(&["task_id"])?;
    let stub = row.get::<String>("prompt")?;
    if id.to_lowercase().starts_with("mbpp") {
        return Err(row.fault(
            "MBPP+ in this form has lost its tuples and sets, so right programs would fail; use \
             MbppPlus-OriginFmt.jsonl.gz from the same release",
        ));
    }
    let solution: String = row.get("canonical_solution")?;
    let json = |key| row.get::<&RawValue>(key).map(|inputs| inputs.get().to_owned());
    let tests = TaskTests::Oracle {
        inputs: vec![json("base_input")?, json("plus_input")?],
        reference: format!("{stub}{solution}"),
        tolerance: row.optional("atol")?.unwrap_or_default(),
    };
    let entry = row.get::<String>("entry_point")?;
    let reference = Some(Answer::Completion(solution));
    let examples = examples::in_docstring(&stub, &entry);
    Ok(Task {
        stub,
        entry: Some(entry),
        examples,
        reference,
        ..Task::new(id, Language::Python, tests)
    })
}

/// MBPP: the full set, the sanitized set, or EvalPlus's version with a `test` field. None of them
/// names the entry point, so it is inferred from the assertions and the reference solution.
fn mbpp(row: &InputRow<'_>) -> Result<Task> {
    let asserts: Vec<String> = row.get("test_list")?;
    let code = row.text("code")?;
    let imports = row.optional::<Vec<String>>("test_imports")?.unwrap_or_default().join("\n");
    let checks = row.optional("test")?.unwrap_or(asserts.join("\n"));
    let setup = [imports, row.text("test_setup_code")?].join("\n");
    let tests = format!("{setup}\n{checks}");
    let examples =
        asserts.first().map(|first| TaskTests::Script(format!("{setup}\n{first}").trim().into()));
    let defined: Vec<_> =
        code.lines().filter_map(|line| words(line.strip_prefix("def ")?).next()).collect();
    let entry = asserts
        .iter()
        .flat_map(|test| words(test))
        .find(|word| defined.contains(word))
        .map(String::from);
    let reference = (!code.is_empty()).then_some(Answer::Solution(code));
    Ok(Task {
        statement: row.optional("text")?.map_or_else(|| row.text("prompt"), Ok)?,
        entry,
        examples,
        reference,
        ..Task::new(row.id(&["task_id"])?, Language::Python, TaskTests::Script(tests))
    })
}

/// MultiPL-E's tests continue the stub's source file, and may start by closing its function. They
/// are rewritten here to be independent of the stub.
fn multipl_e(row: &InputRow<'_>) -> Result<Task> {
    let name: String = row.get("language")?;
    let language = language(row, name.rsplit('.').next().unwrap_or_default())?;
    let stub: String = row.get("prompt")?;
    let tests: String = row.get(row.either(&["tests", "test"]))?;
    let tests = tests.trim_start().strip_prefix('}').unwrap_or(&tests);
    let tests = match language {
        Language::Java => format!("class Main extends Problem {{{tests}"),
        _ => tests.to_owned(),
    };
    let entry = last_function(&stub, language);
    Ok(Task {
        stub,
        entry,
        ..Task::new(row.id(&["name", "task_id"])?, language, TaskTests::Script(tests))
    })
}

/// Spider's questions have no ids, so they are numbered from 0.
fn spider(row: &InputRow<'_>) -> Result<Task> {
    let name: String = row.get("db_id")?;
    let gold: String = row.get("query")?;
    let file = Path::new(&name).join(format!("{name}.sqlite"));
    let database = database(
        row,
        &["database", "test_database", "../database"].map(|dir| Path::new(dir).join(&file)),
    )?;
    let id = if row.has("task_id") { row.id(&["task_id"])? } else { row.index.to_string() };
    let reference = Some(Answer::Solution(gold.clone()));
    let statement = row.text("question")?;
    Ok(Task {
        statement,
        reference,
        ..Task::new(id, Language::Sql, TaskTests::Query { database, gold })
    })
}

/// The first of `places` that exists. They are relative to the task file's folder.
fn database(row: &InputRow<'_>, places: &[PathBuf]) -> Result<PathBuf> {
    let beside = |place: &PathBuf| row.path.with_file_name(place);
    let missing = || row.fault(format!("its database is not at {}", beside(&places[0]).display()));
    places.iter().map(beside).find(|path| path.is_file()).ok_or_else(missing)
}

/// Our own format; see docs/scoring.md.
fn own(row: &InputRow<'_>) -> Result<Task> {
    let language = language(row, &row.optional("language")?.unwrap_or("python".to_owned()))?;
    let stub = row.text("starter")?;
    let named = row.optional("entry_point")?;
    let entry = named.or_else(|| last_function(&stub, language));
    let mut suites = Vec::new();
    for key in ["visible_tests", "hidden_tests"] {
        let tests = own_tests(row, key, language)?;
        if matches!(tests, TaskTests::Calls(_)) && (language != Language::Python || entry.is_none())
        {
            return Err(
                row.fault(format!("`{key}`: `args` tests need Python and an `entry_point`"))
            );
        }
        suites.push(tests);
    }
    let hidden = suites.pop().filter(|tests| !tests.is_empty());
    let reference = row.optional("reference")?.map(Answer::Solution);
    let buggy = row.optional("buggy")?.map(Answer::Solution);
    let task = Task::new(row.id(&["task_id", "id"])?, language, suites.remove(0));
    let statement = row.text("statement")?;
    let examples = Some(task.tests.clone()).filter(|it| !it.is_empty());
    Ok(Task { statement, stub, entry, examples, hidden, reference, buggy, ..task })
}

fn own_tests(row: &InputRow<'_>, key: &str, language: Language) -> Result<TaskTests> {
    #[derive(Deserialize)]
    struct Stream<'a> {
        #[serde(borrow)]
        input: &'a RawValue,
        output: &'a RawValue,
    }
    #[derive(Deserialize)]
    #[serde(expecting = "struct Call")]
    struct CallExample<'a> {
        #[serde(borrow)]
        args: &'a RawValue,
        returns: &'a RawValue,
    }
    let lines = || row.get::<Vec<String>>(key).map(|lines| lines.join("\n"));
    if let Ok(code) = row.text(key).or_else(|_| lines()) {
        if language != Language::Sql {
            return Ok(TaskTests::Script(code));
        }
        return Ok(TaskTests::Query {
            database: database(row, &[row.get("database")?])?,
            gold: code,
        });
    }
    if language != Language::Sql
        && let Ok(cases) = row.get::<Vec<Stream<'_>>>(key)
    {
        let case = |case: Stream<'_>| StreamCase {
            input: apps::as_lines(case.input),
            output: apps::as_lines(case.output),
        };
        return Ok(TaskTests::Streams(cases.into_iter().map(case).collect()));
    }
    let calls = row.get::<Vec<CallExample<'_>>>(key).map_err(|_| {
        row.fault(format!("`{key}` must be code, a list of statements, a list of {{input, output}} or a list of {{args, returns}}"))
    })?;
    // Wrapped as APPS wraps it, so that a list of one item is not taken for that item.
    let case = |call: CallExample<'_>| StreamCase {
        input: call.args.get().into(),
        output: format!("[{}]", call.returns),
    };
    Ok(TaskTests::Calls(calls.into_iter().map(case).collect()))
}

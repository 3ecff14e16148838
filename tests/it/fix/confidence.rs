//! An edit that passes the tests is handed in only if the model finds it likely.

use restitch::internals::run::Event;
use restitch::internals::search::{Method, Stage, Strategy};

use super::{SHAPES, UNITTEST, changes, open, options, repair, shapes};
use crate::mock_model::mock_model;

#[test]
fn an_unlikely_edit_is_a_clue_and_then_a_lead_while_a_likely_one_is_handed_in() {
    let folder = shapes(SHAPES);
    let wrong = SHAPES.split("\n\n").next().unwrap();
    let right = &*wrong.replace("w + h", "w * h");
    // The later a text comes, the less likely the mock model finds it.
    for beliefs in [&[wrong, "?", "?", right][..], &[right]] {
        let project = open(folder.path(), "", &UNITTEST, &options());
        let method = Method::for_project(Strategy::Forks);
        let mut has_clue = false;
        let findings = repair(&mut mock_model(beliefs), method, &project, 400, &mut |event| {
            if let Event::Asked { request, stage: Stage::Feedback, .. } = event {
                let prompt = format!("{:?}", request.prompt.turns());
                has_clue |= prompt.contains("as a clue") && prompt.contains("+    return w * h");
            }
            Ok(())
        });
        if beliefs == [right] {
            assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
            continue;
        }
        let (_, _, verdict) = findings.lead(project.failure()).unwrap();
        assert!(verdict.doubts[0].contains("would hardly have written"), "{verdict:?}");
        assert!(project.patches().is_empty() && has_clue);
    }
}

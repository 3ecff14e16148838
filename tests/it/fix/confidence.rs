//! An edit that passes the tests is handed in only if its confidence is high enough.

use restitch::internals::run::Event;
use restitch::internals::search::{ConversationMode, Method, Stage, Strategy};

use super::{SHAPES, UNITTEST, changes, open, options, repair, shapes};
use crate::mock_model::mock_model;

#[test]
fn an_edit_below_the_threshold_is_a_clue_and_then_a_lead() {
    let folder = shapes(SHAPES);
    let right = SHAPES.split("\n\n").next().unwrap().replace("w + h", "w * h");
    let usual =
        Method { conversation: ConversationMode::Last, ..Method::for_project(Strategy::Forks) };
    for min_confidence in [usual.min_confidence, 0.99] {
        let project = open(folder.path(), "", &UNITTEST, &options());
        let method = Method { min_confidence, ..usual.clone() };
        let belief = if min_confidence < 0.9 { &right } else { "w * " };
        let mut has_clue = false;
        let findings = repair(&mut mock_model(&[belief]), method, &project, 1500, &mut |event| {
            if let Event::Asked { request, stage: Stage::Feedback, .. } = event {
                let prompt = format!("{:?}", request.prompt.turns());
                has_clue |= prompt.contains("as a clue") && prompt.contains("+    return w * h");
            }
            Ok(())
        });
        if min_confidence == usual.min_confidence {
            assert_eq!(changes(&project), ["-    return w + h", "+    return w * h"]);
            continue;
        }
        let (_, _, verdict) = findings.lead(project.failure()).unwrap();
        assert!(verdict.doubts[0].contains("pass by accident"), "{verdict:?}");
        assert!(project.patches().is_empty());
        assert!(has_clue);
    }
}

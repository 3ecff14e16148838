//! Every integration test, in one binary: a file for each topic.

const assert = require("node:assert");
const test = require("node:test");
const { largest } = require("./largest");

test("positive numbers", () => assert.strictEqual(largest([3, 9, 4]), 9));
test("negative numbers", () => assert.strictEqual(largest([-7, -2, -5]), -2));

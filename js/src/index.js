"use strict";

const { createApproval, tool } = require("./core/hooks/marks.js");
const { flush, prepare } = require("./sdk/standalone.js");
const { capture } = require("./sdk/capture.js");
const { loadSettings } = require("./sdk/config_file.js");
const { annotate, currentRun, fail } = require("./sdk/marks.js");

const approval = createApproval(() => loadSettings().text("actor"));

prepare();

module.exports = { annotate, approval, capture, currentRun, fail, flush, tool };

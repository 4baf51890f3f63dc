package main

import (
	"fmt"
	"strings"

	"github.com/sandseam/sandseam/tools"
)

// script is what the model does, and what it must see in each result to go on.
var script = []struct {
	step
	expect string
}{
	{step{"bash", `{"command": "sh test.sh"}`}, "FAIL: sum.sh"},
	{step{"read", `{"path": "sum.sh"}`}, "total - n"},
	{step{"edit", `{"path": "sum.sh", "old": "total - n", "new": "total + n"}`}, "sum.sh"},
	{step{"bash", `{"command": "sh test.sh"}`}, "PASS"},
}

// scripted stands where a real agent sends the tools and results to a language model.
func scripted(_ []tools.Tool, results []tools.Result) (step, error) {
	n := len(results)
	if n > 0 && !strings.Contains(results[n-1].Text(), script[n-1].expect) {
		return step{}, fmt.Errorf("the model expected %q from %s, and got: %s", script[n-1].expect, script[n-1].tool, results[n-1].Text())
	}
	if n == len(script) {
		return step{}, nil
	}
	return script[n].step, nil
}

package config

import "fmt"

func readCheckpoints(v value) {
	v.only("after_run")
	if after := v.get("after_run"); after.given() {
		on := after.flag()
		after.add(Setting{Value: fmt.Sprint(on), id: after.key, apply: func(c *Config) { c.Definition.Checkpoints.AfterRun = on }})
	}
}

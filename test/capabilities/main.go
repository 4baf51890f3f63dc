// Command capabilities prints docs/capabilities.md, from the reports that the
// conformance suite left in a directory. "make capabilities" runs both.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox/sandboxtest"
)

var columns = []struct{ title, report string }{
	{"Local", "sandbox-local.TestConformance.namespace"},
	{"Local, landlock", "sandbox-local.TestConformance.landlock"},
	{"Docker", "sandbox-docker.TestConformance.docker"},
	{"Podman", "sandbox-docker.TestConformance.podman"},
	{"SSH", "sandbox-ssh.TestConformance.sbx"},
	{"LXD", "sandbox-lxd.TestConformance.lxd"},
	{"Incus", "sandbox-lxd.TestConformance.incus"},
	{"Kubernetes", "sandbox-k8s.TestConformance"},
	{"Mock", "sandboxtest.TestMock"},
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: capabilities DIRECTORY")
	}
	var reports []sandboxtest.Report
	groups := map[string]bool{}
	for _, column := range columns {
		var r sandboxtest.Report
		data, err := os.ReadFile(filepath.Join(os.Args[1], fmt.Sprintf("%s.%d.json", column.report, os.Getuid())))
		if err := cmp.Or(err, json.Unmarshal(data, &r)); err != nil {
			log.Fatal(err)
		}
		for name, outcome := range r.Cases {
			if outcome == "failed" {
				log.Fatalf("%s failed %s", column.title, name)
			}
			groups[group(name)] = true
		}
		reports = append(reports, r)
	}
	line := func(title string, cell func(sandboxtest.Report) string) {
		fmt.Print("| ", title)
		for _, r := range reports {
			fmt.Print(" | ", cell(r))
		}
		fmt.Println(" |")
	}

	fmt.Print(`# Capabilities by backend

` + "`make capabilities`" + ` writes this page from a run of the [conformance suite](testing.md) on the real servers. Through
[sandboxd](sandboxd.md), a sandbox has the capabilities of the daemon's backend.

## What a sandbox declares

These are the fields of ` + "`Sandbox.Capabilities()`" + `. [Security](security.md) explains the gaps.

`)
	heading()
	for field := range reflect.TypeOf(reports[0].Capabilities).Fields() {
		line(field.Name, func(r sandboxtest.Report) string {
			return show(reflect.ValueOf(r.Capabilities).FieldByIndex(field.Index))
		})
	}
	fmt.Print(`
## Cases passed

A number starts the groups that check a line of [the contract](contract.md). None failed. The rest of a group were skipped: they
need a capability that the backend lacks, a request that it refuses, or something that its test does not supply, such as a
way to cut the connection.

`)
	heading()
	for _, g := range slices.Sorted(maps.Keys(groups)) {
		line(g, func(r sandboxtest.Report) string { return score(r, g) })
	}
}

func group(name string) string { return strings.Split(name, "/")[0] }

func heading() {
	fmt.Print("| ")
	for _, column := range columns {
		fmt.Print("| ", column.title, " ")
	}
	fmt.Print("|\n", strings.Repeat("|---", len(columns)+1), "|\n")
}

func show(v reflect.Value) string {
	switch {
	case v.Kind() == reflect.Bool && v.Bool():
		return "yes"
	case v.IsZero():
		return "–"
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(v), "[]"), " ", ", ")
}

func score(r sandboxtest.Report, g string) string {
	passed, all := 0, 0
	for name, outcome := range r.Cases {
		if group(name) == g {
			all++
			if outcome == "passed" {
				passed++
			}
		}
	}
	if passed == all {
		return fmt.Sprint(all)
	}
	return fmt.Sprintf("%d of %d", passed, all)
}

package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandseam/sandseam/sandbox"
)

func (a *app) doctorVerb() *cobra.Command {
	var flags specFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Make a sandbox and try each of its guarantees",
		Long: `Make a sandbox and try each of its guarantees.

Each is reported as pass, fail, gap (this kind of sandbox does not promise it) or
skip (it cannot be tried here). The exit status is 1 if any fails.`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.Flags().SortFlags = false
	asJSON := jsonFlag(cmd)
	flags.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := a.findBackend(); err != nil {
			return err
		}
		spec, err := flags.build(a.backend)
		if err != nil {
			return err
		}
		return a.withProvider(cmd.Context(), func(p *sandbox.Provider) error {
			var report sandbox.Report
			err := a.withProgress("checking", func(line *progress) error {
				spec.Progress = line.set
				report = p.Doctor(cmd.Context(), spec)
				return cmd.Context().Err()
			})
			if err == nil {
				err = a.printReport(report, *asJSON)
			}
			if err == nil && !report.OK() {
				return statusUnhealthy
			}
			return err
		})
	}
	return cmd
}

func (a *app) printReport(report sandbox.Report, asJSON bool) error {
	if asJSON {
		return printJSON(a.stdout, report)
	}
	var rows [][]string
	for _, c := range report.Checks {
		detail := c.Detail
		if c.Remedy != "" {
			detail = fmt.Sprintf("%s: %s", detail, c.Remedy)
		}
		rows = append(rows, []string{string(c.Status), c.Name, oneLine(detail)})
	}
	return printTable(a.stdout, rows)
}

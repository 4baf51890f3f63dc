package seed

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strings"
)

// reftables copies the stack of tables in which newer repositories keep refs.
// A linked work tree's own stack goes on top, so that its HEAD wins.
func (c copier) reftables() error {
	var list strings.Builder
	var last uint64
	for _, dir := range slices.Compact([]string{c.common, c.private}) {
		names, err := readText(filepath.Join(dir, "reftable", "tables.list"))
		if err != nil {
			return err
		}
		shift := last
		for name := range strings.FieldsSeq(names) {
			name = filepath.Base(name)
			table, err := readText(filepath.Join(dir, "reftable", name))
			if err != nil {
				return err
			}
			if table, last, err = rewriteTable(table, shift); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			if err := c.file("reftable/"+name, table); err != nil {
				return err
			}
			list.WriteString(name + "\n")
		}
	}
	return c.file("reftable/tables.list", list.String())
}

// rewriteTable cuts off a table's reflogs, which quote URLs and are compressed,
// and adds shift to its range of update numbers, whose end it returns.
//
// A table is a header, blocks of refs, blocks of logs, and a footer: the header
// again, five positions and a checksum.
func rewriteTable(table string, shift uint64) (_ string, last uint64, _ error) {
	const positions, checksum = 5 * 8, 4
	header, order := 24, binary.BigEndian
	if strings.HasPrefix(table, "REFT\x02") {
		header = 28
	}
	end := len(table) - header - positions - checksum
	if end < header || !strings.HasPrefix(table, "REFT") || table[4] > 2 || table[:header] != table[end:end+header] {
		return "", 0, invalid("not a reftable of a known version")
	}
	footer := []byte(table[end : len(table)-checksum])
	last = order.Uint64(footer[16:]) + shift
	order.PutUint64(footer[8:], order.Uint64(footer[8:])+shift)
	order.PutUint64(footer[16:], last)

	logs := footer[len(footer)-16:] // where the logs and their index start
	if at := order.Uint64(logs); table[header] == 'g' {
		end = header // it has nothing else
	} else if at >= uint64(header) && at < uint64(end) {
		end = int(at)
	}
	clear(logs)
	footer = order.AppendUint32(footer, crc32.ChecksumIEEE(footer))
	return string(footer[:header]) + table[header:end] + string(footer), last, nil
}

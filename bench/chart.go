package main

import (
	"fmt"
	"html"
	"math"
	"os"
	"strings"
)

// A bar is a row's speed over a baseline's, and the target for it.
type bar struct {
	row, baseline   string
	speedup, target float64
}

// writeChart draws the rows that have a target against envd or, for a command, a server's own API.
func (b *bench) writeChart(name string) error {
	const one, perTenfold, top, step = 470.0, 150.0, 50, 20
	x := func(speedup float64) float64 { return one + perTenfold*math.Log10(speedup) }
	var body strings.Builder
	y := top
	for _, r := range b.bars {
		if r.baseline != "envd" && !strings.HasSuffix(r.row, "/true") {
			continue
		}
		colour := "#2a7ab0"
		if r.speedup < r.target {
			colour = "#d9822b"
		}
		fmt.Fprintf(&body, `<text x="10" y="%d">%s, against %s</text>`, y+12, html.EscapeString(r.row), html.EscapeString(r.baseline))
		fmt.Fprintf(&body, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, min(one, x(r.speedup)), y+1, math.Abs(x(r.speedup)-one), colour)
		fmt.Fprintf(&body, `<path d="M%.1f %dv16" stroke="#000" stroke-width="2"/>`, x(r.target), y)
		fmt.Fprintf(&body, `<text x="%.1f" y="%d">%.3g</text>`+"\n", max(one, x(r.speedup), x(r.target))+6, y+12, r.speedup)
		y += step
	}
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="830" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="10" y="20" font-size="14">How many times faster sandseam is. A black mark is the target; orange misses it.</text>
`, y+10)
	for _, tick := range []float64{0.5, 1, 2, 10, 100} {
		svg = fmt.Appendf(svg, `<path d="M%.1f %dV%d" stroke="#ccc"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%gx</text>`+"\n", x(tick), top-4, y, top-8, tick)
	}
	return os.WriteFile(name, fmt.Appendf(svg, "%s</svg>\n", &body), 0o644)
}

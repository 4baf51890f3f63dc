package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sandseam/sandseam/sandbox/driver"
	"github.com/sandseam/sandseam/sandbox/wire/httpapi"
)

// No label holds anything that a client chose, nor a tenant's name: every
// tenant can read the metrics.
type metrics struct {
	handler        http.Handler
	requests       *prometheus.CounterVec
	requestSeconds *prometheus.HistogramVec
	commands       *prometheus.CounterVec
	commandSeconds prometheus.Histogram
	sessions       prometheus.Gauge
	claims         *prometheus.CounterVec
}

func newMetrics(s *Server) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(prometheus.WrapRegistererWithPrefix("sandboxd_", registry))
	total := func(name, help string, of func(*tenant) *quota) {
		add.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() (sum float64) {
			for _, t := range s.tenants {
				sum += float64(of(t).used.Load())
			}
			return sum
		})
	}
	total("sandboxes", "Sandboxes, stopped ones too.", func(t *tenant) *quota { return &t.sandboxes })
	total("commands_running", "Foreground commands under way.", func(t *tenant) *quota { return &t.commands })
	add.NewGaugeFunc(prometheus.GaugeOpts{Name: "pool_warm", Help: "Sandboxes that wait in the pool."}, func() float64 {
		if s.pool == nil {
			return 0
		}
		return float64(s.pool.Warm())
	})
	buckets := prometheus.ExponentialBuckets(0.001, 4, 11)
	return &metrics{
		handler:        promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
		requests:       add.NewCounterVec(prometheus.CounterOpts{Name: "requests_total", Help: "HTTP requests answered."}, []string{"route", "status"}),
		requestSeconds: add.NewHistogramVec(prometheus.HistogramOpts{Name: "request_seconds", Help: "Time to answer an HTTP request.", Buckets: buckets}, []string{"route"}),
		commands:       add.NewCounterVec(prometheus.CounterOpts{Name: "commands_total", Help: "Commands, by how they ended."}, []string{"outcome"}),
		commandSeconds: add.NewHistogram(prometheus.HistogramOpts{Name: "command_seconds", Help: "Time that a foreground command ran.", Buckets: buckets}),
		claims:         add.NewCounterVec(prometheus.CounterOpts{Name: "pool_claims_total", Help: "Creates that the pool fits, by whether it had a sandbox."}, []string{"outcome"}),
		sessions:       add.NewGauge(prometheus.GaugeOpts{Name: "wire_sessions", Help: "Wire sessions, connected or within their grace."}),
	}
}

func (m *metrics) claimed(warm bool) {
	outcome := "empty"
	if warm {
		outcome = "warm"
	}
	m.claims.WithLabelValues(outcome).Inc()
}

// ran counts a command, and returns its outcome: ok, failed, or an error's code.
func (m *metrics) ran(exit driver.Exit, err error) string {
	outcome := "ok"
	if err != nil {
		e, _ := httpapi.NewError(err)
		outcome = e.Code
	} else if exit.ExitCode != 0 {
		outcome = "failed"
	}
	m.commands.WithLabelValues(outcome).Inc()
	m.commandSeconds.Observe(exit.Duration.Seconds())
	return outcome
}

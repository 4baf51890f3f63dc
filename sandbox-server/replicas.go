package server

import (
	"context"
	"time"
)

const (
	// A replica that has not written for beatLost is taken for dead. The worst
	// of a mistake is a warm sandbox destroyed, or a request reported lost.
	beatEvery = 3 * time.Second
	beatLost  = 5 * beatEvery
)

// beat tells the other replicas that this one lives.
func (s *Server) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, beatLost)
	defer cancel()
	now, swapped, err := s.replicas.swap(ctx, s.id, s.lastBeat, new(time.Now()))
	if err == nil && !swapped { // a reply was lost, or another replica has swept the row
		if now, err = s.replicas.get(ctx, s.id); err == nil {
			now, _, err = s.replicas.swap(ctx, s.id, now, new(time.Now()))
		}
	}
	if err == nil {
		s.lastBeat = now
	}
	return err
}

// keepBeating returns what ends the beats and deletes their row.
func (s *Server) keepBeating() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for tick := time.Tick(beatEvery); ; {
			select {
			case <-tick:
				_ = s.beat(context.Background()) // it is logged
			case <-ctx.Done():
				last, cancel := context.WithTimeout(context.Background(), beatEvery)
				defer cancel()
				s.replicas.drop(last, s.id, s.lastBeat)
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (s *Server) lives(ctx context.Context, replica string) (bool, error) {
	last, err := s.replicas.get(ctx, replica)
	return time.Since(last.value) < beatLost, err
}

// sweepReplicas deletes the rows that dead replicas have left: a living one
// deletes its own.
func (s *Server) sweepReplicas(ctx context.Context) error {
	replicas, err := s.replicas.list(ctx)
	if err != nil {
		return err
	}
	for id, last := range replicas {
		if time.Since(last.value) > beatLost {
			s.replicas.drop(ctx, id, last)
		}
	}
	// Keys are many, so only now and then.
	if time.Since(s.keysSwept) < keyLife/4 {
		return nil
	}
	keys, err := s.keys.list(ctx)
	if err != nil {
		return err
	}
	for key, k := range keys {
		_, known := replicas[k.value.Replica]
		if time.Since(k.value.At) > keyLife && (k.value.Status != 0 || !known) {
			s.keys.drop(ctx, key, k)
		}
	}
	if ctx.Err() == nil {
		s.keysSwept = time.Now()
	}
	return ctx.Err()
}

package server

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/sandseam/sandseam/sandbox/driver"
)

// settle is the age at which a sandbox that is not running cannot still be in the making.
const settle = 15 * time.Minute

// A snapshot is this server's sandboxes as the backend listed them.
type snapshot struct {
	began   time.Time
	tenants map[string]map[string]listed // by tenant, then by name
	// unnamed are loose sandboxes that no tenant has: warm, in the making, or orphans.
	unnamed []listed
	// displaced are kept sandboxes whose name another has.
	displaced []listed
}

type listed struct {
	record record
	info   driver.Info
}

// survey joins the backend's sandboxes to their rows, and mends what a crash
// has left between the two.
func (s *Server) survey(ctx context.Context) (snapshot, error) {
	snap := snapshot{began: time.Now(), tenants: map[string]map[string]listed{}}
	// A row is written after its sandbox is made, so one that is read first and has none is stale.
	rows, err := s.rows(ctx)
	if err != nil {
		return snap, err
	}
	list, err := s.backend.List(ctx)
	if err != nil {
		return snap, err
	}
	var rowless []listed
	for _, info := range list {
		r, ours := s.recordOf(info)
		named, has := rows[r.ID]
		switch delete(rows, r.ID); {
		case !ours:
		case has:
			snap.add(named.value, info)
		case r.Loose:
			snap.unnamed = append(snap.unnamed, listed{r, info})
		default:
			rowless = append(rowless, listed{r, info})
		}
	}
	for _, stale := range rows {
		if t := s.tenants[stale.value.Tenant]; t != nil {
			s.tableOf(stale.value).drop(ctx, t.rowKey(stale.value.Name), stale)
		}
	}
	for _, l := range rowless {
		if _, taken := snap.tenants[l.record.Tenant][l.record.Name]; taken {
			snap.displaced = append(snap.displaced, l)
			continue
		}
		if s.opts.Replicated {
			if err := s.tenants[l.record.Tenant].bind(ctx, l.record); errors.Is(err, fs.ErrExist) {
				continue // its maker has lost the name, and destroys it
			} else if err != nil {
				return snap, err
			}
		}
		snap.add(l.record, l.info)
	}
	return snap, nil
}

func (snap *snapshot) add(r record, info driver.Info) {
	if snap.tenants[r.Tenant] == nil {
		snap.tenants[r.Tenant] = map[string]listed{}
	}
	snap.tenants[r.Tenant][r.Name] = listed{r, r.describe(info)}
}

// rows returns the stored records, by ID.
func (s *Server) rows(ctx context.Context) (map[string]row[record], error) {
	byID := map[string]row[record]{}
	for _, t := range []table[record]{s.records, s.ownRecords} {
		rows, err := t.list(ctx)
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			byID[r.value.ID] = r
		}
	}
	return byID, nil
}

// tableOf keeps in memory the record of a sandbox that ends with this server.
func (s *Server) tableOf(r record) table[record] {
	if r.Loose && !r.Scratch {
		return s.ownRecords
	}
	return s.records
}

func errTaken(name string) error {
	return driver.Errorf(fs.ErrExist, "there is already a sandbox %q: open or destroy it, or choose another name", name)
}

// bind gives a sandbox its name, unless another has that.
func (t *tenant) bind(ctx context.Context, r record) error {
	table, key := t.server.tableOf(r), t.rowKey(r.Name)
	for {
		if _, swapped, err := table.swap(ctx, key, row[record]{}, &r); swapped || err != nil {
			return err
		}
		if other, err := table.get(ctx, key); err != nil || other.value.ID == r.ID {
			return err
		} else if other.text != nil {
			return errTaken(r.Name)
		}
	}
}

// unbind frees the name of a sandbox that is gone. What it leaves, a survey takes.
func (t *tenant) unbind(ctx context.Context, r record) {
	table, key := t.server.tableOf(r), t.rowKey(r.Name)
	if found, err := table.get(ctx, key); err == nil && found.value.ID == r.ID {
		table.drop(ctx, key, found)
	}
}

// sweepOrphans destroys the unnamed sandboxes that nobody will hand out.
func (s *Server) sweepOrphans(ctx context.Context, unnamed []listed) error {
	var orphans []listed
	alive := map[string]bool{s.id: true}
	for _, l := range unnamed {
		maker, stopped := l.record.Maker, l.info.State == driver.StateStopped
		if _, known := alive[maker]; !known && s.opts.Replicated {
			var err error
			if alive[maker], err = s.lives(ctx, maker); err != nil {
				return err
			}
		}
		if !alive[maker] && (stopped || s.opts.Replicated) || stopped && time.Since(l.info.Created) > settle {
			orphans = append(orphans, l)
		}
	}
	if len(orphans) == 0 {
		return nil
	}
	// A maker may have handed one out between the survey and its own end.
	rows, err := s.rows(ctx)
	if err != nil {
		return err
	}
	for _, l := range orphans {
		if _, named := rows[l.record.ID]; named {
			continue
		}
		if failed := s.backend.Destroy(ctx, l.info.Name); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

package objects

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
)

// smallPack is the content below which packs are merged, to keep their number down.
const smallPack = 8 << 20

// Sweep deletes the objects that are not live. It rewrites a pack only if more
// than the share slack of it is dead. Nothing else may have the directory open,
// and the Set is of no more use afterwards.
func (s *Set) Sweep(ctx context.Context, live map[Hash]bool, slack float64) error {
	var rewrite, small []*pack
	// Those that cost no space go first, which is the way out of a full disk.
	var err error
	s.packs = slices.DeleteFunc(s.packs, func(p *pack) bool {
		var all, dead int64
		for i := range p.index.len() {
			h, at := p.index.row(i)
			size := int64(at.size) + int64(rowSize)
			if all += size; !live[h] {
				dead += size
			}
		}
		switch {
		case dead == all:
			err = cmp.Or(err, removePack(p.path))
		case p.suspect || float64(dead) > slack*float64(all):
			rewrite = append(rewrite, p)
		case all < smallPack:
			small = append(small, p)
		}
		return dead == all
	})
	if len(small) > 1 {
		rewrite = append(rewrite, small...)
	}
	if err = cmp.Or(err, s.rewrite(ctx, rewrite, live)); err != nil || len(s.unreadable) == 0 {
		return err
	}
	// A pack without its index may hold the only copy of something, for whoever can mend it.
	for h := range live {
		if !s.Has(h) {
			return nil
		}
	}
	for _, path := range s.unreadable {
		err = cmp.Or(err, removePack(path))
	}
	return err
}

// rewrite deletes each pack once its live objects are durable in another.
func (s *Set) rewrite(ctx context.Context, packs []*pack, live map[Hash]bool) error {
	copied := map[Hash]bool{}
	var emptied []*pack
	for i, p := range packs {
		rows := make([]int, 0, p.index.len())
		for row := range p.index.len() {
			if h, _ := p.index.row(row); live[h] && !copied[h] {
				rows = append(rows, row)
			}
		}
		// In the order of writing, so each block is read once and neighbours stay together.
		slices.SortFunc(rows, func(a, b int) int {
			_, x := p.index.row(a)
			_, y := p.index.row(b)
			return cmp.Or(cmp.Compare(x.block, y.block), cmp.Compare(x.offset, y.offset))
		})
		for _, row := range rows {
			h, _ := p.index.row(row)
			data, err := s.Get(h)
			if errors.Is(err, ErrDamaged) {
				continue // whatever needs it reports it as missing
			} else if err == nil {
				err = s.add(h, data)
			}
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			copied[h] = true
		}
		if emptied = append(emptied, p); s.size < smallPack && i < len(packs)-1 {
			continue
		}
		if err := s.Commit(); err != nil {
			return err
		}
		s.packs = slices.DeleteFunc(s.packs, func(p *pack) bool { return slices.Contains(emptied, p) })
		for _, p := range emptied {
			if err := removePack(p.path); err != nil {
				return err
			}
		}
		emptied = nil
	}
	return nil
}

func removePack(path string) error {
	err := os.Remove(path)
	if err == nil {
		err = os.Remove(path + suspectSuffix)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

package checkpoint

import (
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/sandseam/sandseam/sandbox-workspace/internal/objects"
)

// graft returns the directory base with changes made that lead to next. Their
// paths are in the order of the tree, and the directory's own name ends at offset.
func (s *session) graft(base, next objects.Hash, offset int, changes []Change) (objects.Hash, error) {
	var sides [2]map[string]*node
	for i, h := range [...]objects.Hash{base, next} {
		nodes, err := s.readDir(h)
		if err != nil {
			return base, err
		}
		sides[i] = make(map[string]*node, len(nodes))
		for j := range nodes {
			sides[i][nodes[j].name] = &nodes[j]
		}
	}
	result, wanted := sides[0], sides[1]
	for len(changes) > 0 {
		first := changes[0]
		name, _, deeper := strings.Cut(first.Path[offset:], "/")
		run := 1
		for deeper && run < len(changes) && inside(first.Path[:offset+len(name)], changes[run].Path) {
			run++
		}
		n := first.now
		if deeper {
			below, err := s.graft(result[name].below(), wanted[name].below(), offset+len(name)+1, changes[:run])
			if err != nil {
				return base, err
			}
			if n = nil; below != emptyDir || wanted[name].isDir() {
				n = &node{name: name, mode: fs.ModeDir | 0o755, Hash: below}
			}
		}
		if result[name] = n; n == nil {
			delete(result, name)
		}
		changes = changes[run:]
	}
	var listing []byte
	for _, name := range slices.Sorted(maps.Keys(result)) {
		listing = result[name].append(listing)
	}
	return s.putDir(listing)
}

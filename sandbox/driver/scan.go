package driver

// A ScanRequest takes stock of a directory, so that its caller can tell what
// changed without reading every file.
//
// With no Read, the scan lists all that is below Dir, without content: parents
// first, each directory sorted by name. It follows no symlink and enters no
// other mount. Sockets and FIFOs are listed, and entries have a Stamp and Marks.
type ScanRequest struct {
	Dir Path
	// Read names regular files, in the order of a listing. The scan then visits
	// only those, with their content, and leaves out any that is gone or is no
	// longer such a file. One that shrinks meanwhile has less content than its Size.
	Read []string
}

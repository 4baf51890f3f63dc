// Command pack writes each guest program that it is given into a directory, as
// package spawn embeds them: compressed, and with the program's SHA-256. It uses
// Go's gzip so that the result depends on the toolchain alone.
//
//	pack DIR PROGRAM...
package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

// maxSize keeps the guest quick to send to another machine.
const maxSize = 5_000_000

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: pack DIR PROGRAM...")
	}
	for _, program := range os.Args[2:] {
		if err := pack(filepath.Join(os.Args[1], filepath.Base(program)), program); err != nil {
			log.Fatal(err)
		}
	}
}

func pack(dst, program string) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	if len(data) > maxSize {
		return fmt.Errorf("%s has %d bytes, and the most is %d", program, len(data), maxSize)
	}
	var packed bytes.Buffer
	w, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	return errors.Join(replace(dst+".gz", packed.Bytes()), replace(dst+".sha256", fmt.Appendf(nil, "%x\n", sha256.Sum256(data))))
}

// replace never shows half a file to a build that is running.
func replace(name string, data []byte) error {
	temp := filepath.Join(filepath.Dir(name), "."+filepath.Base(name))
	if err := os.WriteFile(temp, data, 0o644); err != nil {
		return err
	}
	return os.Rename(temp, name)
}

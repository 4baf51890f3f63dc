// Package codec encodes plain Go values compactly, field by field, with no
// names. Unlike JSON it keeps strings that are not UTF-8, as paths and arguments
// may be; unlike gob it needs no warm-up and is safe on hostile input.
//
// Function and interface fields are left out. Both ends must have the same
// types, which the protocol's version stands for.
package codec

import (
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"time"
)

// budget bounds the memory that one Decode may allocate for slices and maps.
const budget = 256 << 20

// ErrGarbled means that the bytes are not an encoding of the value asked for.
var ErrGarbled = errors.New("garbled message")

var timeType = reflect.TypeFor[time.Time]()

// Append appends the encoding of what each of values points to.
func Append(b []byte, values ...any) []byte {
	for _, v := range values {
		b = appendValue(b, reflect.ValueOf(v).Elem())
	}
	return b
}

func appendValue(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		return appendBool(b, v.Bool())
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float()))
	case kind == reflect.String:
		return append(binary.AppendUvarint(b, uint64(v.Len())), v.String()...)
	case kind == reflect.Pointer:
		if b = appendBool(b, !v.IsNil()); !v.IsNil() {
			b = appendValue(b, v.Elem())
		}
	case kind == reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return append(b, v.Bytes()...)
		}
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
	case kind == reflect.Map:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for it := v.MapRange(); it.Next(); {
			b = appendValue(appendValue(b, it.Key()), it.Value())
		}
	case v.Type() == timeType:
		t, _ := reflect.TypeAssert[time.Time](v)
		return binary.AppendUvarint(binary.AppendVarint(b, t.Unix()), uint64(t.Nanosecond()))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			b = appendValue(b, v.Field(i))
		}
	}
	return b
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}

// Decode fills what each of values points to, from exactly the bytes of b.
func Decode(b []byte, values ...any) error {
	d := decoder{b: b, budget: budget}
	for _, v := range values {
		d.value(reflect.ValueOf(v).Elem())
	}
	if d.bad || len(d.b) > 0 {
		return ErrGarbled
	}
	return nil
}

// A decoder returns zeros after its first failure.
type decoder struct {
	b      []byte
	budget int
	bad    bool
}

func (d *decoder) check(ok bool) bool {
	if !ok {
		d.bad, d.b = true, nil
	}
	return ok
}

func (d *decoder) uint() uint64 {
	v, n := binary.Uvarint(d.b)
	if !d.check(n > 0) {
		return 0
	}
	d.b = d.b[n:]
	return v
}

func (d *decoder) int() int64 {
	v := d.uint()
	return int64(v>>1) ^ -int64(v&1)
}

// count reads the length of a run of things that each take size bytes of memory.
func (d *decoder) count(size uintptr) int {
	n := d.uint()
	if !d.check(n <= uint64(len(d.b)) && n*uint64(size) <= uint64(d.budget)) {
		return 0
	}
	d.budget -= int(n) * int(size)
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.count(1)
	b := d.b[:n]
	d.b = d.b[n:]
	return b
}

func (d *decoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(d.uint() != 0)
	case v.CanInt():
		if n := d.int(); d.check(!v.OverflowInt(n)) {
			v.SetInt(n)
		}
	case v.CanUint():
		if n := d.uint(); d.check(!v.OverflowUint(n)) {
			v.SetUint(n)
		}
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(d.uint()))
	case kind == reflect.String:
		v.SetString(string(d.bytes()))
	case kind == reflect.Pointer:
		if v.SetZero(); d.uint() != 0 {
			v.Set(reflect.New(v.Type().Elem()))
			d.value(v.Elem())
		}
	case kind == reflect.Slice:
		d.slice(v)
	case kind == reflect.Map:
		d.dict(v)
	case v.Type() == timeType:
		t := time.Unix(d.int(), int64(d.uint()%1e9))
		if t.IsZero() {
			t = time.Time{}
		}
		p, _ := reflect.TypeAssert[*time.Time](v.Addr())
		*p = t
	case kind == reflect.Struct:
		for i := range v.NumField() {
			d.value(v.Field(i))
		}
	}
}

func (d *decoder) slice(v reflect.Value) {
	elem := v.Type().Elem()
	if v.SetZero(); elem.Kind() == reflect.Uint8 {
		v.SetBytes(append([]byte(nil), d.bytes()...))
		return
	}
	n := d.count(elem.Size())
	v.Grow(n)
	v.SetLen(n)
	for i := 0; i < n && !d.bad; i++ {
		d.value(v.Index(i))
	}
}

func (d *decoder) dict(v reflect.Value) {
	t := v.Type()
	n := d.count(2 * (t.Key().Size() + t.Elem().Size()))
	if v.SetZero(); n > 0 {
		v.Set(reflect.MakeMap(t))
	}
	for ; n > 0 && !d.bad; n-- {
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		d.value(key)
		d.value(value)
		v.SetMapIndex(key, value)
	}
}

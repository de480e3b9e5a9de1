package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

const jsonSpace = " \t\r\n"

func checkJSON(value []byte) error {
	if json.Valid(value) {
		return nil
	}
	err := json.Unmarshal(value, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("%w at byte %d", err, syntax.Offset)
	}
	if string(bytes.Trim(value, jsonSpace)) == "[" {
		return errors.New(`not JSON, but the start of an array; pipe the file through jq -c '.[]' for a line per element`)
	}
	return fmt.Errorf(`not JSON (%w); give each message as one JSON value, on one line as "jq -c" writes it`, err)
}

// keyOf returns a top-level field of valid JSON as a message key: a string's content, or
// a number or boolean as written. It walks the text, as decoding it would allocate.
func keyOf(document []byte, name string) ([]byte, error) {
	rest := skipSpace(document)
	if rest[0] != '{' {
		return nil, fmt.Errorf("not a JSON object, so it has no field %q for --key-field", name)
	}
	var found []byte
	for rest = skipSpace(rest[1:]); len(rest) > 0 && rest[0] == '"'; rest = skipSpace(rest[1:]) {
		var field, value []byte
		field, rest = cutValue(rest)
		value, rest = cutValue(skipSpace(rest[1:]))
		if string(unquote(field)) == name {
			found = value // the last of duplicates, as in most parsers
		}
	}
	switch {
	case found == nil:
		return nil, fmt.Errorf("it has no field %q; add the field, or choose another --key-field", name)
	case found[0] == '{' || found[0] == '[' || found[0] == 'n':
		return nil, fmt.Errorf("field %q is %.20s, and a key must be a string, number or boolean", name, found)
	case !utf8.Valid(found):
		return nil, fmt.Errorf("field %q is not UTF-8, as a key must be; convert the input, for example with iconv", name)
	case found[0] == '"':
		return unquote(found), nil
	}
	return found, nil
}

func skipSpace(p []byte) []byte {
	for len(p) > 0 && p[0] <= ' ' {
		p = p[1:]
	}
	return p
}

// cutValue splits valid JSON inside an object at the colon, comma or brace after its first value.
func cutValue(p []byte) (value, rest []byte) {
	depth := 0
	for i := 0; ; i++ {
		switch c := p[i]; {
		case c == '"':
			for i++; p[i] != '"'; i++ {
				if p[i] == '\\' {
					i++
				}
			}
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == ':' || c == ',' || c == '}'):
			return bytes.TrimRight(p[:i], jsonSpace), p[i:]
		case c == '}' || c == ']':
			depth--
		}
	}
}

func unquote(literal []byte) []byte {
	if bytes.IndexByte(literal, '\\') < 0 {
		return literal[1 : len(literal)-1]
	}
	var s string
	_ = json.Unmarshal(literal, &s) // a valid string literal always decodes
	return []byte(s)
}

package input

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"pgregory.net/rapid"
)

type outcome struct {
	keys, values, warnings []string
	err                    error
}

func scan(s Scanner, r io.Reader) (o outcome) {
	if s.Limit == 0 {
		s.Limit = 1 << 20
	}
	s.Stdin = r
	s.Warn = func(text string) { o.warnings = append(o.warnings, text) }
	s.Emit = func(key string, value []byte) error {
		o.keys, o.values = append(o.keys, key), append(o.values, string(value))
		return nil
	}
	o.err = s.Scan(context.Background(), Stdin)
	return o
}

// scanText also checks that the outcome does not depend on how the bytes arrive.
func scanText(t require.TestingT, s Scanner, text string) outcome {
	whole := scan(s, strings.NewReader(text))
	require.Equal(t, whole, scan(s, iotest.OneByteReader(strings.NewReader(text))), "%q, a byte at a time", text)
	require.Equal(t, whole, scan(s, iotest.DataErrReader(strings.NewReader(text))), "%q, with EOF on its last read", text)
	return whole
}

func zipped(t *testing.T, text string) string {
	t.Helper()
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := io.WriteString(w, text)
	require.NoError(t, errors.Join(err, w.Close()))
	return b.String()
}

var encoders = map[Encoding]encoding.Encoding{
	UTF16LE: unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	UTF16BE: unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
	UTF32LE: utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM),
	UTF32BE: utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM),
}

func encoded(t *testing.T, name Encoding, text string) string {
	t.Helper()
	out, err := encoders[name].NewEncoder().String(text)
	require.NoError(t, err)
	return out
}

func TestLines(t *testing.T) {
	for text, want := range map[string][]string{
		"":                           nil,
		"\ufeff":                     nil,
		"a\nb":                       {"a", "b"},
		"\ufeffa\r\n\r\n\n b \r\n":   {"a", " b "},
		"a\n\ufeffb\n \n":            {"a", "\ufeffb", " "},
		"1%\r2%\r3%\r\r\nok\rb\rc\r": {"1%\r2%\r3%\r", "ok\rb\rc\r"},
		"a\rb\r\rc\r":                {"a", "b", "c"},
		"\x00\ra\rb":                 {"\x00\ra\rb"},
		"caf\xe9\n\xff\xfe\x00\n":    {"caf\xe9", "\xff\xfe\x00"},
		"\xff\xfe binary\nnext\n":    {"\xff\xfe binary", "next"},
		"a\x00b\n":                   {"a\x00b"},
		"ab\n\x00cdefg\n":            {"ab", "\x00cdefg"},
		"\x00\x00\x00\x00\x00\n":     {"\x00\x00\x00\x00\x00"},
		zipped(t, "\ufeffa\r\nb"):    {"a", "b"},
	} {
		got := scanText(t, Scanner{}, text)
		require.NoError(t, got.err, "%q", text)
		require.Equal(t, want, got.values, "%q", text)
	}
}

func TestRandomBytesStayUntouched(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for i := range 3000 {
		data := make([]byte, 1+i*i%9000)
		_, _ = random.Read(data)
		data = append(data, '\n')
		got := scan(Scanner{}, bytes.NewReader(data))
		require.NoError(t, got.err, "%q", data)
		require.Equal(t, splitSimply(string(data), len(data)), got.values)
	}
}

func splitSimply(text string, limit int) (values []string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if cut, ok := strings.CutSuffix(line, "\n"); ok {
			line = strings.TrimSuffix(cut, "\r")
		}
		if line != "" && len(line) <= limit {
			values = append(values, line)
		}
	}
	return values
}

func TestSplittingMatchesAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SampledFrom([]string{"\n", "\r\n", "\r", "a", "bcd", "\xff", "\ufeff"})
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		limit := rapid.IntRange(1, 8).Draw(t, "limit")
		got := scanText(t, Scanner{Encoding: Bytes, Limit: limit, SkipOversize: true}, text)
		require.NoError(t, got.err)
		require.Equal(t, splitSimply(text, limit), got.values)
		require.Len(t, got.warnings, len(splitSimply(text, len(text)))-len(got.values))
	})
}

func TestWideEncodings(t *testing.T) {
	for name := range encoders {
		for _, lines := range [][]string{{"plain text", "é 😀 \ufffd"}, {"журнал", "запись"}, {"上传完成", "上传失败"}} {
			text := strings.Join(lines, "\r\n") + "\r\n"
			marked, bare := encoded(t, name, "\ufeff"+text), encoded(t, name, text)
			require.Equal(t, lines, scanText(t, Scanner{}, marked).values, name)
			require.Equal(t, lines, scanText(t, Scanner{}, zipped(t, marked)).values, name)
			require.Equal(t, lines, scanText(t, Scanner{Encoding: name}, bare).values, name)
			require.Equal(t, []string{marked}, scanText(t, Scanner{Format: Raw}, marked).values, name)
			require.Equal(t, splitSimply(marked, 1000), scanText(t, Scanner{Encoding: Bytes}, marked).values, name)

			for _, copies := range []int{1, 1000} {
				refused := scan(Scanner{}, strings.NewReader(strings.Repeat(bare, copies)))
				require.ErrorContains(t, refused.err, "looks like "+strings.ToUpper(string(name)), lines)
				require.Empty(t, refused.values)
			}
		}
	}
}

func TestFaultsNameTheirLineAndKeepWhatCameBefore(t *testing.T) {
	wide := encoded(t, UTF16LE, "\ufeff1\n\nx")
	packed := zipped(t, "1\n\nunfinished")
	for _, c := range []struct {
		scanner    Scanner
		text, want string
	}{
		{Scanner{Limit: 4}, "1\n\n12345\n2\n", "larger than the message size limit of 4 bytes"},
		{Scanner{Limit: 4, Key: "key"}, "1\n\n12\n", "larger than"},
		{Scanner{Format: JSONL}, "1\n \t\n{\"a\":}\n2\n", "not JSON (invalid character '}'"},
		{Scanner{}, wide + "\x00\xd8y\x00", "it is not valid UTF-16LE"},
		{Scanner{Format: JSONL}, "1\n\n[\n2\n]\n", "not JSON, but the start of an array"},
		{Scanner{}, wide + "y", "it is not valid UTF-16LE"},
		{Scanner{}, packed[:len(packed)-4], "its gzip data is cut short"},
	} {
		got := scanText(t, c.scanner, c.text)
		require.ErrorContains(t, got.err, "stdin, line 3: "+c.want)
		require.Equal(t, []string{"1"}, got.values)
	}
}

func TestAConversionIsNeverSilent(t *testing.T) {
	got := scanText(t, Scanner{}, "\xff\xfeab")
	require.Len(t, got.warnings, 1)
	require.Contains(t, got.warnings[0], "UTF-16LE")
}

func TestGzipFaultsAreToldApart(t *testing.T) {
	packed := []byte(zipped(t, "a\nb\n"))
	broken := errors.New("interrupted")
	cut := scan(Scanner{}, io.MultiReader(bytes.NewReader(packed[:12]), iotest.ErrReader(broken)))
	require.ErrorIs(t, cut.err, broken)
	require.NotContains(t, cut.err.Error(), "gzip")

	packed[len(packed)-8] ^= 1
	require.ErrorContains(t, scanText(t, Scanner{}, string(packed)).err, "may have been stored damaged")
}

func TestOtherArchivesAreRefusedByName(t *testing.T) {
	for text, want := range map[string]string{"\x28\xb5\x2f\xfd\x00\n": "zstd", "BZh91AY&SY\x01\n": "bzip2"} {
		require.ErrorContains(t, scanText(t, Scanner{}, text).err, "packed with "+want)
	}
}

func TestFiles(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "large")
	require.NoError(t, os.WriteFile(path, []byte("12345"), 0o600))
	s := Scanner{Format: Raw, Limit: 4}
	require.ErrorContains(t, s.Scan(t.Context(), path), path+": larger than")
	require.ErrorContains(t, s.Scan(t.Context(), path+"x"), path+"x: cannot open it: no such file")
	s.Format = Lines
	require.ErrorContains(t, s.Scan(t.Context(), dir), dir+": cannot read it: is a directory")
}

func TestKeyField(t *testing.T) {
	for line, want := range map[string]string{
		`{"k":"a"}`:                         "a",
		`  { "x" : "\"k\":" , "k" : 1.50 }`: "1.50",
		`{"x":{"k":[1,"}"]},"k":true}`:      "true",
		`{"k":"a","\u006b":"\u00e9\\"}`:     `é\`,
	} {
		got := scanText(t, Scanner{KeyField: "k"}, line)
		require.NoError(t, got.err)
		require.Equal(t, []string{want}, got.keys)
	}
	for line, want := range map[string]string{
		`{}`: `no field "k"`, `{"x":{"k":1}}`: `no field "k"`, `["k"]`: "not a JSON object", `k`: "not JSON",
		`{"k":null}`: "is null", `{"k":[1]}`: "is [1]", "{\"k\":\"\xe9\"}": "not UTF-8",
	} {
		require.ErrorContains(t, scanText(t, Scanner{KeyField: "k"}, line).err, want)
	}
}

func TestKeyFieldAgreesWithTheJSONDecoder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(`ab"\{}[]:, <é`)))
		fields := rapid.MapOfN(text, text, 1, 5).Draw(t, "fields")
		document, err := json.MarshalIndent(fields, "", " ")
		require.NoError(t, err)
		for name, want := range fields {
			got, err := keyOf(document, name)
			require.NoError(t, err)
			require.Equal(t, want, string(got))
		}
	})
}

func TestLinesGoOutAtOnceAndAnInterruptEndsTheWait(t *testing.T) {
	for _, first := range []string{"a\n", encoded(t, UTF16LE, "\ufeffa\n")} {
		r, w := io.Pipe()
		ctx, interrupt := context.WithCancelCause(t.Context())
		values, done := make(chan string), make(chan error)
		s := Scanner{Limit: 10, Stdin: r, Warn: func(string) {}, Emit: func(_ string, value []byte) error {
			values <- string(value)
			return nil
		}}
		go func() { done <- s.Scan(ctx, Stdin) }()
		_, err := io.WriteString(w, first+"b")
		require.NoError(t, err)
		require.Equal(t, "a", <-values)
		interrupt(errors.New("interrupted"))
		require.ErrorContains(t, <-done, "interrupted")
		require.NoError(t, w.Close())
	}
}

type repeatReader byte

func (r repeatReader) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(r)
	}
	return len(p), nil
}

func TestAnOversizedLineIsNotHeld(t *testing.T) {
	require.ErrorContains(t, scan(Scanner{}, repeatReader('x')).err, "line 1: larger")

	const size = 64 << 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := scan(Scanner{SkipOversize: true}, io.MultiReader(io.LimitReader(repeatReader('x'), size), strings.NewReader("\nnext")))
	runtime.ReadMemStats(&after)
	require.NoError(t, got.err)
	require.Equal(t, []string{"next"}, got.values)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/4))
}

func TestNothingIsAllocatedPerLine(t *testing.T) {
	const lines = 20_000
	text := strings.Repeat(fmt.Sprintf("%70d\n", 1), lines)
	s := Scanner{Limit: 100, Emit: func(string, []byte) error { return nil }}
	allocations := testing.AllocsPerRun(1, func() {
		s.Stdin = strings.NewReader(text)
		require.NoError(t, s.Scan(t.Context(), Stdin))
	})
	require.Less(t, allocations, float64(lines/100))
}

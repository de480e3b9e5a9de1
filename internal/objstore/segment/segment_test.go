package segment

import (
	"bytes"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/formats"
)

var identity = Identity{Cluster: "c", Topic: "a/b/t", TopicUID: "u", Partition: 2, Ledger: 7, PreviousLedger: 5, Attempt: "x", Origins: "o"}

func frame(id, time int64, payload []byte) []byte {
	return entry.New(entry.Header{Ledger: 7, ID: id, LAC: id - 1, Messages: 3, MessagesBefore: 100 + 3*id, BytesBefore: 9000, Time: time}, nil, payload)
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func encode(t testing.TB, entries ...[]byte) []byte {
	var out bytes.Buffer
	w := NewWriter(&out, identity)
	for _, e := range entries {
		require.NoError(t, w.Add(e))
	}
	_, size, err := w.Finish()
	require.NoError(t, err)
	require.EqualValues(t, out.Len(), size)
	return out.Bytes()
}

func decode(b []byte) (x *Index, entries [][]byte, err error) {
	if x, err = ParseIndex(b, int64(len(b))); err != nil {
		return nil, nil, err
	}
	for i, ext := range x.Blocks {
		block, err := x.Decode(i, b[ext.Offset:][:ext.Stored])
		if err != nil {
			return nil, nil, err
		}
		entries, _ = block.Append(entries, 0, entry.MaxSize)
	}
	return x, entries, nil
}

// reseal makes the checksums right for what b now holds, as far as its lengths lead anywhere.
func reseal(b []byte) []byte {
	if len(b) < trailerSize {
		return b
	}
	end := len(b) - trailerSize
	t := b[end:]
	if start := end - int(be.Uint32(t)) - int(be.Uint32(t[4:])); start >= 0 {
		blocks := b[:start]
		for record := range slices.Chunk(b[start:][:be.Uint32(t)], recordSize) {
			if len(record) == recordSize && int(be.Uint32(record)) <= len(blocks) {
				be.PutUint32(record[12:], checksum(blocks[:be.Uint32(record)]))
				blocks = blocks[be.Uint32(record):]
			}
		}
		be.PutUint32(t[8:], checksum(b[start:end]))
	}
	be.PutUint32(t[16:], checksum(t[:16]))
	return b
}

// twoBlocks is a small segment with a compressed block and a plain one.
func twoBlocks(t testing.TB) []byte {
	return encode(t, frame(0, 10, nil), frame(1, 20, make([]byte, BlockSize-200)), frame(2, 30, noise(600)))
}

func TestLayout(t *testing.T) {
	e := frame(0, 0x1122, noise(1000))
	b := encode(t, e)
	require.Equal(t, e, b[:len(e)])
	sum := func(b []byte) string { return hex.EncodeToString(be.AppendUint32(nil, checksum(b))) }
	index := "00000428" + "00000428" + "00000001" + sum(e) + "0000000000001122" + "00"
	footer := "0000000000000007" + "0000000000000005" + "0000000000000001" + "0000000000000003" + "0000000000000428" +
		"0000000000000064" + "0000000000002328" + "0000000000001122" + "0000000000001122" + "00000002" +
		"000163" + "0005612f622f74" + "000175" + "000178" + "00016f"
	end := len(b) - trailerSize
	trailer := "00000019" + "0000005f" + sum(b[len(e):end]) + "00000001" + sum(b[end:end+16]) + hex.EncodeToString([]byte("VARVESEG"))
	require.Equal(t, index+footer+trailer, hex.EncodeToString(b[len(e):]))
}

func TestRoundTrip(t *testing.T) {
	sources := [][]byte{noise(3 * BlockSize), make([]byte, 3*BlockSize), append(make([]byte, BlockSize), noise(2*BlockSize)...)}
	sizes := []int{0, 100, 70_000, BlockSize - entry.HeaderSize - 1, BlockSize - entry.HeaderSize, BlockSize, 3 * BlockSize}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var want [][]byte
		for id := range 1 + random.Int64N(20) {
			// Times that go back must not make a ledger unfit to store.
			want = append(want, frame(id, id+random.Int64N(4), sources[random.IntN(len(sources))][:sizes[random.IntN(len(sizes))]]))
		}
		x, got, err := decode(encode(t, want...))
		require.NoError(t, err, "seed %d", seed)
		require.True(t, slices.EqualFunc(want, got, bytes.Equal), "seed %d", seed)
		require.Equal(t, identity, x.Identity)
		require.EqualValues(t, 3*len(want), x.Messages)
		for _, ext := range x.Blocks {
			require.True(t, ext.Bytes <= BlockSize || ext.Entries == 1, "seed %d", seed)
		}
		for time := range x.LastTime + 1 {
			first := slices.IndexFunc(want, func(e []byte) bool { return entry.Entry(e).Time() >= time })
			require.Equal(t, x.ByEntry(int64(first)), x.ByTime(time), "seed %d", seed)
		}
	}
}

func TestCompressionIsTriedLessWhileItFails(t *testing.T) {
	var p packer
	random, text := noise(4096), make([]byte, 4096)
	tries := 0
	for range 200 {
		if p.skip == 0 {
			tries++
		}
		_, pays := p.try(random)
		require.False(t, pays)
	}
	require.Less(t, tries, 12)
	for range longestPause {
		p.try(text)
	}
	for range 3 {
		_, pays := p.try(text)
		require.True(t, pays)
	}
}

func TestEveryChangedByteIsNoticed(t *testing.T) {
	good := twoBlocks(t)
	x, _, err := decode(good)
	require.NoError(t, err)
	require.Equal(t, []byte{codecZstd, codecNone}, []byte{x.Blocks[0].codec, x.Blocks[1].codec})
	for i := range good {
		bad := bytes.Clone(good)
		bad[i] ^= 1 << (i % 8)
		for _, b := range [][]byte{bad, good[:i], good[i+1:]} {
			_, _, err := decode(b)
			require.ErrorIs(t, err, formats.ErrDamaged, "byte %d", i)
		}
	}
}

// A faulty writer's checksums are right.
func TestNonsenseUnderRightChecksums(t *testing.T) {
	good := twoBlocks(t)
	x, _, err := decode(reseal(bytes.Clone(good)))
	require.NoError(t, err)
	plain := int(x.Blocks[1].Offset)
	index := plain + int(x.Blocks[1].Stored)
	footer := index + 2*recordSize
	for want, spoil := range map[string]func(b []byte){
		"does not decompress":   func(b []byte) { b[0]++ },
		"wrong checksum":        func(b []byte) { b[plain+100]++ },
		"in place of entry 2":   func(b []byte) { copy(b[plain:], frame(3, 30, noise(600))) },
		"in place of entry 0":   func(b []byte) { b[footer+7]++ },
		"not as long":           func(b []byte) { copy(b[plain:], frame(2, 30, nil)) },
		"record of block 0":     func(b []byte) { b[index+4] = 0x7f },
		"record of block 1":     func(b []byte) { b[index+recordSize+24] = 9 },
		"does not add up":       func(b []byte) { b[footer+23]++ },
		"ends inside a name":    func(b []byte) { b[footer+footerFixed]++ },
		"follow the footer":     func(b []byte) { b[len(b)-trailerSize-2]-- },
		"impossible lengths":    func(b []byte) { b[len(b)-trailerSize+3]++ },
		"index and footer need": func(b []byte) { b[len(b)-trailerSize+6] = 0x0f },
	} {
		bad := bytes.Clone(good)
		spoil(bad)
		_, _, err := decode(reseal(bad))
		require.ErrorIs(t, err, formats.ErrDamaged, want)
		require.ErrorContains(t, err, want)
	}
}

func TestNewerVersionIsNotDamage(t *testing.T) {
	b := twoBlocks(t)
	b[len(b)-trailerSize+15]++
	_, _, err := decode(reseal(b))
	require.ErrorIs(t, err, formats.ErrNewer)
	require.NotErrorIs(t, err, formats.ErrDamaged)
}

func TestWriterRefusesWhatNoReaderWouldTake(t *testing.T) {
	w := NewWriter(io.Discard, identity)
	w.index = make([]byte, (maxBlocks-1)*recordSize)
	require.NoError(t, w.Add(frame(0, 0, make([]byte, BlockSize))))
	require.ErrorContains(t, w.Add(frame(1, 0, make([]byte, BlockSize))), "roll size")
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(f, frame(0, 1, noise(200)), frame(1, 2, noise(9))))
	f.Add(encode(f, frame(0, 1, noise(600))))
	f.Add(twoBlocks(f))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, b := range [][]byte{b, reseal(bytes.Clone(b))} {
			x, entries, err := decode(b)
			if err != nil {
				continue
			}
			require.EqualValues(t, x.Entries, len(entries))
			for id, raw := range entries {
				e, err := entry.Parse(raw)
				require.NoError(t, err)
				require.Equal(t, [2]int64{x.Ledger, int64(id)}, [2]int64{e.Ledger(), e.ID()})
			}
		}
	})
}

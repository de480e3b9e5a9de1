// Package archive encodes what stores hold besides segments: manifests and catalogs. It does no I/O of its own.
//
// A manifest is:
//
//	8 bytes   "VARVEMAN"
//	u32       version: 1
//	          wire.Manifest
//	u32       CRC32C of all before it
//
// Integers are big-endian.
package archive

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/wire"
)

const (
	// ManifestLedgers is the most ledgers in a manifest.
	ManifestLedgers = 1000
	// MaxManifest is more than the size of any manifest.
	MaxManifest = 2 << 20

	manifestMagic   = "VARVEMAN"
	manifestVersion = 1
	manifestHeader  = len(manifestMagic) + 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ManifestName returns the name of a manifest from the one that a segment of its last ledger would have.
func ManifestName(segmentName string) string { return strings.TrimSuffix(segmentName, ".seg") + ".man" }

// EncodeManifest returns the bytes of a manifest's object.
func EncodeManifest(m *wire.Manifest) []byte {
	body, _ := m.MarshalVT() // cannot fail
	b := append(binary.BigEndian.AppendUint32([]byte(manifestMagic), manifestVersion), body...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// Unfold returns the ledgers that a folded span stands for, from the bytes of its manifest. It checks that they
// follow from one another and make up the span, leaves out those before it, and names the store in each.
func Unfold(folded *wire.ArchivedSpan, object []byte) ([]*wire.ArchivedSpan, error) {
	manifest := folded.GetSpan().GetSegment()
	m, err := DecodeManifest(object)
	if err != nil {
		return nil, fmt.Errorf("manifest %s: %w", manifest.GetName(), err)
	}
	spans, whole := m.GetSpans(), folded.GetSpan()
	spans = spans[max(len(spans)-int(whole.GetFold().GetLedgers()), 0):]
	var ledger int64
	messages, size := whole.GetMessagesBefore(), whole.GetBytesBefore()
	for _, a := range spans {
		s := a.GetSpan()
		if a.GetLedger() <= ledger || s.GetMessagesBefore() != messages || s.GetBytesBefore() != size || s.GetSegment() == nil || s.GetEntries() < 1 {
			return nil, fmt.Errorf("manifest %s: %w: ledger %d does not follow from the one before", manifest.GetName(), formats.ErrDamaged, a.GetLedger())
		}
		ledger, messages, size = a.GetLedger(), messages+s.GetMessages(), size+s.GetBytes()
		s.Segment.Store, s.OffBookies = manifest.GetStore(), true
	}
	if ledger != folded.GetLedger() || messages != whole.GetMessagesBefore()+whole.GetMessages() {
		return nil, fmt.Errorf("manifest %s: %w: it ends with ledger %d, and should with ledger %d", manifest.GetName(), formats.ErrDamaged, ledger, folded.GetLedger())
	}
	return spans, nil
}

// DecodeManifest checks and decodes the bytes of a manifest's object.
func DecodeManifest(object []byte) (*wire.Manifest, error) {
	end := len(object) - 4
	if end < manifestHeader || !bytes.HasPrefix(object, []byte(manifestMagic)) || binary.BigEndian.Uint32(object[end:]) != crc32.Checksum(object[:end], castagnoli) {
		return nil, fmt.Errorf("%w: wrong checksum", formats.ErrDamaged)
	}
	if err := formats.Check("it", binary.BigEndian.Uint32(object[len(manifestMagic):]), manifestVersion); err != nil {
		return nil, err
	}
	var m wire.Manifest
	if err := m.UnmarshalVT(object[manifestHeader:end]); err != nil {
		return nil, fmt.Errorf("%w: %w", formats.ErrDamaged, err)
	}
	return &m, nil
}

package pulsarapi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	wire "github.com/varve/varve/internal/pulsar"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func TestReadersAndSeek(t *testing.T) {
	cluster := newFixture(t, varvetest.Config{})
	cluster.run("an empty topic", func(f *fixture) {
		require.Empty(f, f.stored())
	})
	cluster.run("from an id", func(f *fixture) {
		p := f.producer(batching)
		ids := append(f.sendBatch(p, plain(numbers(0, 5)...)...), f.sendBatch(p, plain(numbers(5, 10)...)...)...)
		for i, id := range ids {
			require.Equal(f, numbers(i+1, 10), valuesOf(f.readAll(f.reader(pulsar.ReaderOptions{StartMessageID: id}))))
			require.Equal(f, numbers(i, 10), valuesOf(f.readAll(f.reader(pulsar.ReaderOptions{StartMessageID: id, StartMessageIDInclusive: true}))))
		}
		require.Empty(f, f.stats()[0].GetSubscriptions(), "a reader has left a subscription")
	})
	cluster.run("from the latest", func(f *fixture) {
		p := f.producer(pulsar.ProducerOptions{DisableBatching: true})
		last := f.send(p, "a", "b")[1]
		require.Equal(f, []string{"b"}, valuesOf(f.readAll(f.reader(pulsar.ReaderOptions{StartMessageID: pulsar.LatestMessageID(), StartMessageIDInclusive: true}))))
		r := f.reader(pulsar.ReaderOptions{StartMessageID: pulsar.LatestMessageID()})
		require.False(f, r.HasNext())
		id, err := r.GetLastMessageID()
		require.NoError(f, err)
		require.Equal(f, []int64{last.LedgerID(), last.EntryID()}, []int64{id.LedgerID(), id.EntryID()})
		f.send(p, "c")
		m, err := r.Next(f.within())
		require.NoError(f, err)
		require.Equal(f, "c", string(m.Payload()))
	})
	cluster.run("seeking", func(f *fixture) {
		p := f.producer(pulsar.ProducerOptions{DisableBatching: true})
		ids := f.send(p, numbers(0, 5)...)
		between := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
		f.await("the next millisecond", func() bool { return time.Now().After(between) })
		f.send(p, numbers(5, 10)...)

		c := f.subscribe(pulsar.ConsumerOptions{StartMessageIDInclusive: true, AckWithResponse: true})
		f.ack(c, f.receive(c, 10))
		require.NoError(f, c.Seek(ids[2]))
		require.Equal(f, numbers(2, 10), valuesOf(f.receive(c, 8)))
		require.NoError(f, c.SeekByTime(between))
		require.Equal(f, numbers(5, 10), valuesOf(f.receive(c, 5)))

		r := f.reader(pulsar.ReaderOptions{StartMessageID: pulsar.EarliestMessageID()})
		require.NoError(f, r.SeekByTime(between))
		require.Equal(f, numbers(5, 10), valuesOf(f.readAll(r)))
		r = f.reader(pulsar.ReaderOptions{StartMessageID: pulsar.EarliestMessageID()})
		require.NoError(f, r.SeekByTime(time.Now().Add(time.Hour)))
		require.False(f, r.HasNext())
	})
	cluster.run("a table view", func(f *fixture) {
		f.create(2)
		schema := pulsar.NewStringSchema(nil)
		p := f.producer(pulsar.ProducerOptions{Schema: schema})
		put := func(key, value string) { f.sendBatch(p, &pulsar.ProducerMessage{Key: key, Value: value}) }
		put("a", "1")
		put("b", "2")
		put("a", "3")
		view, err := f.client.CreateTableView(pulsar.TableViewOptions{Topic: f.topic, Schema: schema, Logger: quiet, SchemaValueType: reflect.TypeFor[*string]()})
		require.NoError(f, err)
		defer view.Close()
		require.Equal(f, 2, view.Size())
		require.Equal(f, "3", *view.Get("a").(*string))
		put("c", "4")
		f.await("the new key", func() bool { return view.Size() == 3 })
	})
}

func TestTopics(t *testing.T) {
	cluster := newFixture(t, varvetest.Config{})
	cluster.run("none or one partition", func(f *fixture) {
		for name, partitions := range map[string]int32{"none": 0, "one": 1} {
			f.topic = name
			f.create(partitions)
			names, err := f.client.TopicPartitions("persistent://public/default/" + name)
			require.NoError(f, err)
			require.Equal(f, []string{"persistent://public/default/" + map[int32]string{0: "none", 1: "one-partition-0"}[partitions]}, names)
		}
		for _, f.topic = range []string{"none-partition-0", "one-partition-1", "absent-partition-0"} {
			_, err := f.tryProducer(pulsar.ProducerOptions{})
			require.ErrorContains(f, err, "TopicNotFound", f.topic)
		}
	})
	cluster.run("by pattern", func(f *fixture) {
		for name, partitions := range map[string]int32{"match-a": 0, "match-b": 3, "mismatch": 0} {
			f.topic = name
			f.create(partitions)
			f.send(f.producer(pulsar.ProducerOptions{}), name)
		}
		c := f.subscribe(pulsar.ConsumerOptions{TopicsPattern: "persistent://public/default/match-.*"})
		require.ElementsMatch(f, []string{"match-a", "match-b"}, valuesOf(f.receive(c, 2)))
	})
	cluster.run("what there is not", func(f *fixture) {
		f.topic = "non-persistent://public/default/t"
		_, err := f.tryProducer(pulsar.ProducerOptions{})
		require.ErrorContains(f, err, "non-persistent topics are not supported")
		_, err = pulsar.NewClient(pulsar.ClientOptions{URL: f.PulsarURL(), EnableTransaction: true, Logger: quiet})
		require.ErrorContains(f, err, "NotAllowedError")
	})
}

func TestAConsumerWhoseReadsFailIsNotDismissedAgainAndAgain(t *testing.T) {
	f := newFixture(t, varvetest.Config{})
	f.create(0)
	f.setPolicy(&varvev1.Policy{KeepLocalMillis: new(int64(0))})
	f.send(f.producer(pulsar.ProducerOptions{}), "a")
	for _, err := range f.Client().Admin().RunOffload(f.within(), &varvev1.RunOffloadRequest{Topic: f.topic, Wait: true}) {
		require.NoError(f, err)
	}
	stores, err := f.Client().Admin().ListStores(f.within(), &varvev1.ListStoresRequest{})
	require.NoError(f, err)
	found, err := filepath.Glob(strings.TrimPrefix(stores.GetStores()[0].GetUrl(), "file://") + "/*/segments")
	require.NoError(f, err)
	require.Len(f, found, 1)
	segments := found[0]
	require.NoError(f, os.Rename(segments, segments+".away"))
	f.unload()

	r, began := f.greet(""), time.Now()
	r.attach(&wire.Subscribe{}, 1)
	require.NotNil(f, r.next().GetCloseConsumer())
	require.GreaterOrEqual(f, time.Since(began), 5*time.Second)

	r.attach(&wire.Subscribe{}, 1)
	r.figures()
	require.NoError(f, os.Rename(segments+".away", segments))
	require.Equal(f, []int64{0}, r.entries(1))
}

func TestOffloadedHistory(t *testing.T) {
	cluster := newFixture(t, varvetest.Config{})
	schema := pulsar.NewStringSchema(nil)
	fromTheStore := func(f *fixture, test func()) {
		for _, err := range f.Client().Admin().RunOffload(f.within(), &varvev1.RunOffloadRequest{Topic: f.topic, Wait: true}) {
			require.NoError(f, err)
		}
		f.unload()
		test()
		reads := f.stats()[0].GetReads()
		require.Positive(f, reads.GetStore())
		require.Zero(f, reads.GetBookie())
	}
	// offloaded runs a test on 40 messages in ten batches and four ledgers, which are in no cache or bookie.
	offloaded := func(name string, test func(f *fixture, ids []pulsar.MessageID)) {
		cluster.run(name, func(f *fixture) {
			f.create(0)
			f.setPolicy(&varvev1.Policy{KeepLocalMillis: new(int64(0)), RollEntries: new(int64(3))})
			p := f.producer(pulsar.ProducerOptions{Schema: schema, CompressionType: pulsar.LZ4, BatchingMaxPublishDelay: time.Hour})
			var ids []pulsar.MessageID
			for i := range 10 {
				messages := plain(numbers(4*i, 4*i+4)...)
				for _, m := range messages {
					m.Key = fmt.Sprint("key-", i)
				}
				ids = append(ids, f.sendBatch(p, messages...)...)
			}
			p.Close()
			fromTheStore(f, func() { test(f, ids) })
		})
	}
	for name, kind := range map[string]pulsar.SubscriptionType{"exclusive": pulsar.Exclusive, "failover": pulsar.Failover, "shared": pulsar.Shared, "key-shared": pulsar.KeyShared} {
		offloaded(name, func(f *fixture, ids []pulsar.MessageID) {
			options := pulsar.ConsumerOptions{Type: kind, Schema: schema, EnableBatchIndexAcknowledgment: true, AckWithResponse: true}
			c := f.subscribe(options)
			got := f.receive(c, 40)
			require.Equal(f, numbers(0, 40), valuesOf(got))
			for i, m := range got {
				require.Equal(f, fmt.Sprint(ids[i], ids[i].BatchIdx()), fmt.Sprint(m.ID(), m.ID().BatchIdx()))
				require.Equal(f, make([]byte, 8), m.SchemaVersion())
			}
			f.ack(c, slices.Concat(got[:5], got[6:38]))
			c.Close()
			f.unload()
			require.Equal(f, []string{"5", "38", "39"}, valuesOf(f.receive(f.subscribe(options), 3)))
		})
	}
	cluster.run("encrypted or chunked or delayed", func(f *fixture) {
		f.create(0)
		f.setPolicy(&varvev1.Policy{KeepLocalMillis: new(int64(0))})
		keys, options := newKeys(f.T), batching
		options.Encryption = &pulsar.ProducerEncryptionInfo{KeyReader: keys, Keys: []string{"k"}}
		f.sendBatch(f.producer(options), plain("secret 0", "secret 1")...)
		whole, due := f.sendChunked(pulsar.LZ4, nil), time.Now().Add(2*time.Second).Truncate(time.Millisecond)
		p := f.producer(pulsar.ProducerOptions{DisableBatching: true})
		f.sendBatch(p, &pulsar.ProducerMessage{Payload: []byte("tomorrow"), DeliverAfter: 24 * time.Hour})
		f.sendBatch(p, &pulsar.ProducerMessage{Payload: []byte("soon"), DeliverAt: due})
		fromTheStore(f, func() {
			c := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, Decryption: &pulsar.MessageDecryptionInfo{KeyReader: keys}})
			got := valuesOf(f.receive(c, 4))
			require.False(f, time.Now().Before(due))
			require.Equal(f, []string{"secret 0", "secret 1", "soon"}, slices.DeleteFunc(got, func(v string) bool { return v == string(whole.Value) }))
		})
	})
	offloaded("a reader from an id", func(f *fixture, ids []pulsar.MessageID) {
		require.Equal(f, numbers(18, 40), valuesOf(f.readAll(f.reader(pulsar.ReaderOptions{StartMessageID: ids[17]}))))
	})
	offloaded("seeking", func(f *fixture, ids []pulsar.MessageID) {
		c := f.subscribe(pulsar.ConsumerOptions{StartMessageIDInclusive: true, AckWithResponse: true})
		f.ack(c, f.receive(c, 40))
		require.NoError(f, c.SeekByTime(time.Now().Add(-time.Hour)))
		require.Equal(f, numbers(0, 40), valuesOf(f.receive(c, 40)))
		require.NoError(f, c.Seek(ids[16])) // last, since the client then drops all that is before this id
		require.Equal(f, numbers(16, 40), valuesOf(f.receive(c, 24)))
	})
}

func TestClientsFollowTheirTopicToTheStoreAndToAnotherBroker(t *testing.T) {
	f := newFixture(t, varvetest.Config{Brokers: 2})
	f.create(2)
	f.setPolicy(&varvev1.Policy{Deduplication: new(true), KeepLocalMillis: new(int64(0)), RollEntries: new(int64(37))})
	p, failures := f.producer(pulsar.ProducerOptions{DisableBatching: true}), make(chan error, 400)
	tailing := f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "tailing", Type: pulsar.Failover})
	for i, value := range numbers(0, 400) {
		p.SendAsync(t.Context(), &pulsar.ProducerMessage{Key: "k", Payload: []byte(value)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { failures <- err })
		if i == 100 || i == 300 {
			f.StopBroker(i / 300)
			f.StartBroker(i / 300)
		}
	}
	for range 400 {
		require.NoError(t, <-failures)
	}
	for seen := map[string]bool{}; len(seen) < 400; {
		seen[string(f.receive(tailing, 1)[0].Payload())] = true
	}
	for _, err := range f.Client().Admin().RunOffload(f.within(), &varvev1.RunOffloadRequest{Topic: f.topic, Wait: true}) {
		require.NoError(t, err)
	}
	f.StopBroker(1)
	f.unload()
	require.Equal(t, numbers(0, 400), valuesOf(f.receive(f.subscribe(pulsar.ConsumerOptions{}), 400)))
	require.Positive(t, f.stats()[0].GetReads().GetStore()+f.stats()[1].GetReads().GetStore())
	var stored []string
	for _, f.topic = range []string{"events-partition-0", "events-partition-1"} { // the client's reader of several has a data race
		stored = append(stored, f.stored()...)
	}
	require.Equal(t, numbers(0, 400), stored)
}

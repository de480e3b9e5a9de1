package restapi_test

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
)

func testTerminate(f *fixture) {
	topic := f.create("t", 0)
	p := f.producer(topic, client.ProducerConfig{})
	last := must(p.Send(f.Context(), client.Message{Value: []byte("last")}))(f)
	for broker := range 2 {
		require.Equal(f, idOf(last), must(f.as(f.role(), broker).Topics().Terminate(topic))(f))
	}
	require.ErrorContains(f, errorOf(p.Send(f.Context(), client.Message{})), "terminated")

	refusesProducers := func(topic utils.TopicName) {
		p, err := f.sdk.NewProducer(f.Context(), topic.String(), client.ProducerConfig{})
		if err == nil {
			_, err = p.Send(f.Context(), client.Message{})
			_ = p.Close(f.Context())
		}
		require.ErrorContains(f, err, "terminated")
	}
	f.ok(f.Topics().Unload(topic))
	refusesProducers(topic)
	require.Equal(f, "Terminated", must(f.Topics().GetInternalStats(topic))(f).State)
	require.Equal(f, last, must(f.consumer(topic, client.ConsumerConfig{Subscription: "s"}).Next(f.Context()))(f).ID)

	parted := f.create("parted", 2)
	f.refused(errorOf(f.Topics().Terminate(parted)), 405, "terminate/partitions")
	_, text, err := f.send("POST", "persistent/NS/parted/terminate/partitions", "")
	f.ok(err)
	require.JSONEq(f, `{"0":{"ledgerId":-1,"entryId":-1,"partitionIndex":0},"1":{"ledgerId":-1,"entryId":-1,"partitionIndex":1}}`, text)
	refusesProducers(parted)
}

func testTerminateUnderLoad(f *fixture) {
	topic := f.create("t", 0)
	p := f.producer(topic, client.ProducerConfig{})
	var last atomic.Pointer[client.MessageID]
	var sending sync.WaitGroup
	sending.Go(func() {
		done := func(id client.MessageID, err error) {
			if err == nil {
				last.Store(&id)
			}
		}
		for p.SendAsync(f.Context(), client.Message{Value: make([]byte, 1000)}, done) == nil {
			time.Sleep(100 * time.Microsecond) // paces the load
		}
	})
	f.await("a receipt", func() bool { return last.Load() != nil })
	end := must(f.Topics().Terminate(topic))(f)
	sending.Wait()
	require.ErrorContains(f, p.Flush(f.Context()), "terminated")
	require.Equal(f, end, must(f.Topics().GetLastMessageID(topic))(f))
	require.LessOrEqual(f, last.Load().Compare(client.MessageID{Ledger: end.LedgerID, Entry: end.EntryID + 1}), -1)
}

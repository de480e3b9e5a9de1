package console

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"

	"github.com/varve/varve/internal/enum"
	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// What a page shows at most.
const partitionsPerPage, subscriptionsPerPage, namedConsumers = 8, 100, 3

// topicPage is a topic's totals and subscriptions, and a page of its partitions.
type topicPage struct {
	frame
	totals
	Name, Problem     string
	Subscriptions     []*subscriptionRow
	MoreSubscriptions int
	Partitions        []partitionView
	// Previous and Next are the first partitions of those pages, or -1.
	Previous, Next int32
}

type subscriptionRow struct {
	Name, Type                       string
	Backlog, Unacknowledged, Delayed int64
	// Acknowledged grows by one with each acknowledgement.
	Acknowledged  int64
	Consumers     []string
	MoreConsumers bool
}

type partitionView struct {
	Number  int32
	Stats   *varvev1.PartitionStats
	Picture picture
	Problem string
}

func (c *Console) topic(ctx context.Context, r *http.Request) (topicPage, error) {
	name := r.FormValue("name")
	t := topicPage{frame: newFrame(name), Name: name, Previous: -1, Next: -1}
	stats, err := c.stats(ctx, name, nil)
	if _, final := httpCodes[status.Code(err)]; final {
		return t, err
	}
	t.totals, t.Problem = sumUp(stats.GetPartitions()), problem(err)
	t.Subscriptions = subscriptionsOf(stats.GetPartitions())
	if t.MoreSubscriptions = len(t.Subscriptions) - subscriptionsPerPage; t.MoreSubscriptions > 0 {
		t.Subscriptions = t.Subscriptions[:subscriptionsPerPage]
	}
	partitions := stats.GetTopic().GetPartitions()
	if err != nil { // some partition does not answer, and the page is to show which
		place, err := varvev1.NewLogServiceClient(c.cfg.Conn).Lookup(ctx, &varvev1.LookupRequest{Topic: name})
		if err != nil {
			return t, err
		}
		partitions = int32(len(place.GetOwners()))
	}
	from, _ := strconv.ParseInt(r.FormValue("from"), 10, 32) // whatever is no number shows the first page
	first := max(min(int32(from), partitions-1), 0)
	if first > 0 {
		t.Previous = max(first-partitionsPerPage, 0)
	}
	if first+partitionsPerPage < partitions {
		t.Next = first + partitionsPerPage
	}
	t.Partitions = make([]partitionView, min(partitions-first, partitionsPerPage))
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for i := range t.Partitions {
		calls.Go(func() error {
			t.Partitions[i] = c.partition(ctx, name, first+int32(i), stats.GetPartitions())
			return nil
		})
	}
	return t, calls.Wait()
}

// subscriptionsOf sums each subscription up, and returns them by backlog.
func subscriptionsOf(partitions []*varvev1.PartitionStats) []*subscriptionRow {
	rows := map[string]*subscriptionRow{}
	for _, p := range partitions {
		for _, s := range p.GetSubscriptions() {
			row := cmp.Or(rows[s.GetName()], &subscriptionRow{Name: s.GetName()})
			rows[s.GetName()] = row
			row.Backlog += s.GetBacklog()
			row.Unacknowledged += s.GetUnacknowledged()
			row.Delayed += s.GetDelayed()
			row.Acknowledged += p.GetPublishedMessages() - s.GetBacklog()
			for _, consumer := range s.GetConsumers() {
				row.Type = enum.Word(s.GetType(), "SUBSCRIPTION_TYPE_")
				switch name := cmp.Or(consumer.GetName(), consumer.GetAddress()); {
				case slices.Contains(row.Consumers, name):
				case len(row.Consumers) < namedConsumers:
					row.Consumers = append(row.Consumers, name)
				default:
					row.MoreConsumers = true
				}
			}
		}
	}
	return slices.SortedFunc(maps.Values(rows), func(a, b *subscriptionRow) int {
		return cmp.Or(cmp.Compare(b.Backlog, a.Backlog), cmp.Compare(a.Name, b.Name))
	})
}

// partition asks for the partition's stats only if those of the whole topic could not be had.
func (c *Console) partition(ctx context.Context, topic string, number int32, all []*varvev1.PartitionStats) partitionView {
	view := partitionView{Number: number}
	if int(number) < len(all) {
		view.Stats = all[number]
	} else if own, err := c.stats(ctx, topic, &number); err == nil {
		view.Stats = own.GetPartitions()[0]
	} else {
		view.Problem = problem(err)
		return view
	}
	ledgers, err := c.latestLedgers(ctx, topic, number)
	if err == nil {
		view.Picture = draw(view.Stats, ledgers)
	}
	view.Problem = cmp.Or(problem(err), view.Stats.GetOffloadError())
	return view
}

func (c *Console) latestLedgers(ctx context.Context, topic string, partition int32) (ledgers []*varvev1.Ledger, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	stream, err := c.admin.ListLedgers(ctx, &varvev1.ListLedgersRequest{Topic: topic, Partition: &partition, Latest: drawnLedgers})
	if err != nil {
		return nil, err
	}
	err = rpc.Relay(stream, func(page *varvev1.ListLedgersResponse) error {
		ledgers = append(ledgers, page.GetLedgers()...)
		return nil
	})
	return ledgers, err
}

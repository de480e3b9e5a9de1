"""Publishes, reads and consumes through the gRPC API: hello.py ADDRESS

docs/sdk.md says how to generate the stubs, and what a client does about broken streams.
"""

import queue
import sys
import uuid

import grpc

from varve.v1 import log_pb2, log_pb2_grpc, subscription_pb2, subscription_pb2_grpc

TOPIC = "greetings"


def publish(log):
    message = log_pb2.Message(key="en", value=b"hello")
    log.Publish(log_pb2.PublishRequest(topic=TOPIC, messages=[message]))  # durable on return


def read(log):
    for response in log.Read(log_pb2.ReadRequest(topic=TOPIC, partition=0)):
        for stored in response.messages:
            print("read:", stored.message.value.decode())


def consume_one(consumers):
    request = subscription_pb2.ConsumeRequest
    requests = queue.Queue()
    requests.put(request(open=request.Open(topic=TOPIC, partition=0, subscription="python", consumer_id=uuid.uuid4().hex)))
    responses = consumers.Consume(iter(requests.get, None))
    next(responses)  # the answer to open

    requests.put(request(credit=1))
    stored = next(r for r in responses if r.messages).messages[0].stored
    ack = subscription_pb2.Selection(ledger=stored.id.ledger, entry=stored.id.entry, indexes=[stored.id.index])
    requests.put(request(acks=[ack], sequence=1, urgent=True))
    next(r for r in responses if r.durable >= 1)

    requests.put(None)  # leave properly, or the broker counts a crash
    for _ in responses:
        pass
    print("consumed:", stored.message.value.decode())


def main():
    with grpc.insecure_channel(sys.argv[1]) as channel:
        log = log_pb2_grpc.LogServiceStub(channel)
        publish(log)
        read(log)
        consume_one(subscription_pb2_grpc.ConsumeServiceStub(channel))


if __name__ == "__main__":
    main()

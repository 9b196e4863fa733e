// Fence switches a machine off through a fencegate gateway, or releases it again.
//
//	fence [flags] TARGET HOLD
//
// It exits with 0 only if the machine is proven off and held, or with -release, released.
package main

//go:generate buf generate

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fencegatev1 "example.com/fence/gen/fencegate/v1"
)

var (
	address = flag.String("gateway", "localhost:7623", "the gateway's host and port")
	ca      = flag.String("ca", "pki/ca.crt", "the authority that issued the gateway's certificate")
	cert    = flag.String("cert", "pki/ops.crt", "this client's certificate")
	key     = flag.String("key", "pki/ops.key", "this client's key")
	uuid    = flag.String("uuid", "", "the machine's UUID, as in its Node's status.nodeInfo.systemUUID")
	timeout = flag.Duration("timeout", time.Minute, "how long the gateway keeps trying")
	release = flag.Bool("release", false, "drop the hold")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: fence [flags] TARGET HOLD")
	}
	if err := run(flag.Arg(0), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func run(target, hold string) error {
	connection, err := connect()
	if err != nil {
		return err
	}
	defer connection.Close()
	gateway := fencegatev1.NewFencingServiceClient(connection)

	// Later than the gateway's own limit, so that its explanation arrives.
	ctx, cancel := context.WithTimeout(context.Background(), *timeout+10*time.Second)
	defer cancel()

	if *release {
		request := &fencegatev1.ReleaseRequest{Target: target, HoldId: hold}
		if _, err := gateway.Release(ctx, request); err != nil {
			return fmt.Errorf("not released: %s", explain(err))
		}
		fmt.Println(target, "is released")
		return nil
	}

	// After any error, call again with the same hold id: that resumes this fence.
	reply, err := gateway.Fence(ctx, &fencegatev1.FenceRequest{
		Target:           target,
		HoldId:           hold,
		ExpectedIdentity: &fencegatev1.Identity{Uuid: *uuid},
		Timeout:          durationpb.New(*timeout),
	})
	if err != nil {
		return fmt.Errorf("NOT off: %s", explain(err))
	}
	since := reply.GetConfirmation().GetOffSinceTime().AsTime()
	fmt.Println(target, "is off since", since.Format(time.RFC3339))
	return nil
}

func connect() (*grpc.ClientConn, error) {
	identity, err := tls.LoadX509KeyPair(*cert, *key)
	if err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(*ca)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, errors.New("-ca holds no certificate; name a PEM file")
	}
	config := &tls.Config{Certificates: []tls.Certificate{identity}, RootCAs: roots}
	// From gRPC 1.63 on, grpc.NewClient takes the same arguments and is preferred.
	return grpc.Dial(*address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
}

// explain gives the gateway's reason and remedy. An error of the transport has neither.
func explain(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if failure, ok := detail.(*fencegatev1.Failure); ok {
			return fmt.Sprintf("%s: %s; %s", failure.Reason, failure.Message, failure.Remedy)
		}
	}
	return err.Error()
}

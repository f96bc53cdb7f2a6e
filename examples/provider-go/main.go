// An example of a Tenon provider. Its cloud is a folder, in which each machine is a JSON file.
package main

//go:generate buf generate

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	pb "example.com/tenon-provider/gen/tenon/provider/v1"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:7405", "where to serve gRPC")
	tlsDir := flag.String("tls-dir", "", "the folder of tls.crt, tls.key and ca.crt; without it, calls are in plain text")
	dir := flag.String("cloud", "machines", "the folder that stands for the cloud")
	flag.Parse()

	if err := os.MkdirAll(*dir, 0o700); err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(64 << 20),
		// Tenon pings every 10 s, and by default Go hangs up on that.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	}
	if *tlsDir != "" {
		options = append(options, mutualTLS(*tlsDir)...)
	}
	server := grpc.NewServer(options...)
	pb.RegisterProviderServiceServer(server, &provider{cloud: cloud{dir: *dir}})

	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(stopping, server.GracefulStop)
	if err := server.Serve(listener); err != nil {
		log.Fatal(err)
	}
}

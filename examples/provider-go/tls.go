package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// mutualTLS serves with the files of the Secret tenon-provider-tls, and checks who calls.
func mutualTLS(dir string) []grpc.ServerOption {
	// Read for each connection, so that a renewed certificate needs no restart.
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return readTLS(dir) }}
	unary := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if err := authorize(ctx, info.FullMethod); err != nil {
			return nil, err
		}
		return next(ctx, request)
	}
	streaming := func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		if err := authorize(stream.Context(), info.FullMethod); err != nil {
			return err
		}
		return next(server, stream)
	}
	return []grpc.ServerOption{grpc.Creds(credentials.NewTLS(config)), grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(streaming)}
}

func readTLS(dir string) (*tls.Config, error) {
	own, ownErr := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	pem, authorityErr := os.ReadFile(filepath.Join(dir, "ca.crt"))
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(pem)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{own},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    authorities,
	}, errors.Join(ownErr, authorityErr)
}

// authorize lets any of Tenon's identities read the catalogue, and only cluster-state do more.
func authorize(ctx context.Context, method string) error {
	if slices.Contains([]string{"Handshake", "GetCatalog", "GetPrices"}, path.Base(method)) {
		return nil
	}
	if caller, known := peer.FromContext(ctx); known {
		info, isTLS := caller.AuthInfo.(credentials.TLSInfo)
		if isTLS && slices.Contains(info.State.PeerCertificates[0].DNSNames, "tenon-cluster-state") {
			return nil
		}
	}
	return status.Errorf(codes.PermissionDenied, "only tenon-cluster-state may call %s", method)
}

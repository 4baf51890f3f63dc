package server_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	server "github.com/sandseam/sandseam/sandbox-server"
	"github.com/sandseam/sandseam/sandbox/mock"
)

// noTest stands in for a test's t.
type noTest struct{}

func (noTest) Helper()                           {}
func (noTest) Cleanup(func())                    {}
func (noTest) Errorf(format string, args ...any) { fmt.Printf(format, args...) }

func ExampleNew() {
	p := mock.New(noTest{}).Provider() // or any backend's
	defer p.Close()
	s, err := server.New(context.Background(), p, server.Options{
		Tenants: []server.Tenant{{Name: "ci", Tokens: []string{"the-token"}}},
	})
	if err != nil {
		log.Panic(err)
	}
	defer s.Close()

	for _, token := range []string{"the-token", "another"} {
		req := httptest.NewRequest(http.MethodPost, "/v1/sandboxes", strings.NewReader(`{"name": "demo"}`))
		req.Header.Set("Authorization", "Bearer "+token)
		reply := httptest.NewRecorder()
		s.ServeHTTP(reply, req)
		fmt.Println(reply.Code)
	}
	// Output:
	// 201
	// 401
}
